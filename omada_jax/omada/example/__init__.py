"""The Fashion-MNIST generator that ships with the package. See NOTICE.md beside this file."""

import json
from pathlib import Path

import numpy as np

from omada_jax.data import Preprocessing
from omada_jax.omada.attack.decoded_images import decoded
from omada_jax.omada.attack.explore import Explorer
from omada_jax.omada.generator.networks import Architecture
from omada_jax.omada.generator.trained import Generator
from omada_jax.settings import GeneratorSettings
from omada_jax.storage import files

FOLDER = Path(__file__).parent
CLASS_NAMES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
# As in Fashion-MNIST, the whole garment is in view, on black.
_PREPROCESSING = Preprocessing(28, 28, 1, resize="pad", background=(0, 0, 0))
# A path has few frames, and a larger batch would be mostly padding.
_BATCH_SIZE = 50


def example_explorer(steps: int = 1000, step_size: float = 0.01) -> Explorer:
    """An `Explorer` of clothes that needs no data set and no network. Its images are decoded."""
    settings = json.loads((FOLDER / "generator.json").read_bytes())["generator"]
    with np.load(FOLDER / "generator.npz") as stored:
        arrays = {name: stored[name].astype(np.float32) for name in stored}
    codes, labels = arrays.pop("codes"), arrays.pop("labels")
    shape = Architecture.from_config(
        GeneratorSettings(**settings), _PREPROCESSING.shape, len(CLASS_NAMES)
    )
    generator = Generator(shape, files.unflatten(arrays), _BATCH_SIZE)
    dataset = decoded(generator, codes, labels, "Fashion-MNIST", CLASS_NAMES, _PREPROCESSING)
    return Explorer(generator, dataset, steps, step_size)
