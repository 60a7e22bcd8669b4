"""Any small data set on a laptop CPU. With OMADA, 5,000 images of 28×28 take about ten minutes.

python -m omada_jax.main --config=configs/small.py --config.data.source=my_images
"""

from ml_collections import ConfigDict

from omada_jax.config import small_config


def get_config(choices: str = "") -> ConfigDict:
    return small_config(choices)
