"""The two ends of a path, as a person names them: a picture in any form, and one or two classes."""

import dataclasses
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from omada_jax.data.images.conforming import conform, conform_picture
from omada_jax.data.images.preprocessing import Preprocessing, read_image
from omada_jax.errors import UserError, unknown_choice

Class = int | str  # Its number or its name.
_CHANNELS = (1, 3, 4)


def whole_number(given: Any) -> int | None:
    """Also NumPy's and JAX's integers, but not True or 3.0."""
    try:
        return None if isinstance(given, bool) or np.ndim(given) else operator.index(given)
    except (TypeError, ValueError):
        return None


def class_number(given: Any, names: Sequence[str]) -> int:
    if isinstance(given, str):
        alike = [k for k, name in enumerate(names) if _plain(given) in _spellings(name)]
        if given not in names and len(alike) != 1:
            raise unknown_choice("class", given, names)
        return names.index(given) if given in names else alike[0]
    number = whole_number(given)
    if number is None or not 0 <= number < len(names):
        raise UserError(
            f"There is no class {given!r}. Give a number from 0 to {len(names) - 1}, or a name "
            f"such as {names[0]!r}."
        )
    return number


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")


def _spellings(name: str) -> list[str]:
    """A name such as "T-shirt/top" offers two more."""
    return [_plain(each) for each in (name, *name.split("/"))]


def target_classes(given: Any, names: Sequence[str]) -> list[int]:
    """One class, or the two whose boundary is meant."""
    is_several = isinstance(given, tuple | list | set | frozenset) or np.ndim(given) > 0
    classes = [class_number(each, names) for each in (given if is_several else [given])]
    if len(classes) not in (1, 2):
        raise UserError(f"The target must be one class or a pair, not {len(classes)} classes.")
    if len(set(classes)) < len(classes):
        raise UserError(f"A boundary needs two different classes, not {names[classes[0]]} twice.")
    return classes


def picture(given: Any, preprocessing: Preprocessing, invert: bool = False) -> np.ndarray:
    """A file, a Pillow image or an array as one uint8 image, prepared as training images were."""
    if invert:
        # Padding and transparent pixels belong to the light background.
        on_white = dataclasses.replace(preprocessing, background=(255,) * 3)
        # A photo's white is grey, which a generator that knows black would take for an object.
        light = background_of(given, on_white)
        scaled = picture(given, on_white) * (255 / light if light > 128 else 1.0)
        return 255 - scaled.round().clip(0, 255).astype(np.uint8)
    if isinstance(given, str | os.PathLike):
        return read_image(os.path.expanduser(given), preprocessing)
    if isinstance(given, Image.Image):
        if not all(given.size):
            raise UserError("The Pillow image has no pixels.")
        try:
            return conform_picture(given, preprocessing)
        except (OSError, ValueError) as error:  # Pillow reads the pixels only now.
            raise UserError(f"Cannot read the Pillow image: {error}") from error
    return conform(_batch_of_one(given, preprocessing.shape), preprocessing)[0]


def background_of(given: Any, preprocessing: Preprocessing) -> float:
    """The usual grey level in a picture's own corners."""
    unpadded = picture(given, dataclasses.replace(preprocessing, resize="stretch"))
    return float(np.median(unpadded[[0, 0, -1, -1], [0, -1, 0, -1]]))


def _batch_of_one(given: Any, own_shape: tuple[int, int, int]) -> np.ndarray:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The source is not an array of pixels: {error}") from error
    if not array.ndim:
        raise UserError(
            "The source must be a row's number, an array, a Pillow image or the path of an image "
            f"file, not a {type(given).__name__}."
        )
    if array.shape in ((np.prod(own_shape),), (1, np.prod(own_shape))):
        return array.reshape(1, *own_shape)
    image = array[0] if array.ndim == 4 and len(array) == 1 else array
    image = image[..., None] if image.ndim == 2 else image
    if image.ndim != 3 or not image.size or not {len(image), image.shape[-1]} & set(_CHANNELS):
        raise UserError(
            f"The source has shape {array.shape}, which is not one image. Give [height, width], "
            "with 1, 3 or 4 channels before or after if it has any."
        )
    return image[None]
