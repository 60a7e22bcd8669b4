"""Labelled images from any source, as uint8 arrays with repeatable splits.

Importing this package loads neither JAX, TensorFlow nor TFDS.
"""

from omada_jax._moved import former_names
from omada_jax.data.dataset import Dataset, Split
from omada_jax.data.images.conforming import conform
from omada_jax.data.images.preprocessing import Preprocessing, read_image
from omada_jax.data.loading import from_arrays, load, load_ood
from omada_jax.data.sources.image_files import list_images

__all__ = [
    "Dataset",
    "Preprocessing",
    "Split",
    "conform",
    "from_arrays",
    "list_images",
    "load",
    "load_ood",
    "read_image",
]
__getattr__ = former_names(__name__, {"default_config": "config.defaults:data_config"})
