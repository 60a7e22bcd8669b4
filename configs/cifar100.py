"""CIFAR-100 with the papers' settings. Needs a GPU or a TPU.

python -m omada_jax.main --config=configs/cifar100.py:camixup,ensemble=batch
"""

from ml_collections import ConfigDict

from omada_jax.config import paper_config


def get_config(choices: str = "") -> ConfigDict:
    config = paper_config(choices, source="tfds:cifar100")
    config.data.ood_source = "tfds:svhn_cropped"
    return config
