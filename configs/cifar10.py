"""CIFAR-10 with the papers' settings. Needs a GPU or a TPU.

python -m omada_jax.main --config=configs/cifar10.py:omada_se,net=densenet
"""

from ml_collections import ConfigDict

from omada_jax.config import paper_config


def get_config(choices: str = "") -> ConfigDict:
    config = paper_config(choices, source="tfds:cifar10")
    config.data.ood_source = "tfds:svhn_cropped"
    return config
