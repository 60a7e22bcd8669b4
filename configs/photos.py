"""A folder of photos, on a pretrained backbone. `omada train FOLDER` is short for this config.

python -m omada_jax.main --config=configs/photos.py --config.data.source=my_photos
"""

from ml_collections import ConfigDict

from omada_jax.config import photo_config


def get_config(choices: str = "") -> ConfigDict:
    return photo_config(choices)
