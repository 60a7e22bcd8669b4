"""SVHN with the papers' settings. Needs a GPU or a TPU.

python -m omada_jax.main --config=configs/svhn.py:omada
"""

from ml_collections import ConfigDict

from omada_jax.config import paper_config


def get_config(choices: str = "") -> ConfigDict:
    config = paper_config(choices, source="tfds:svhn_cropped")
    config.augment.flip = False  # A mirrored digit is not that digit.
    return config
