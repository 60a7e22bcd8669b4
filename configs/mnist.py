"""MNIST with the papers' settings. Needs a GPU or a TPU.

python -m omada_jax.main --config=configs/mnist.py:omada
"""

from ml_collections import ConfigDict

from omada_jax.config import paper_config


def get_config(choices: str = "") -> ConfigDict:
    config = paper_config(choices, source="tfds:mnist")
    config.augment.flip = False  # A mirrored digit is not that digit.
    return config
