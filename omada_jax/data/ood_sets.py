"""`data.ood_sets`: named sets of unfamiliar (out-of-distribution) images."""

import dataclasses
import re

from omada_jax.data.dataset import Dataset
from omada_jax.data.images.lazy import Pixels
from omada_jax.data.loading import load_ood
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings

KEY = "data.ood_sets"
USUAL = "usual"
_TEXTURES = "far_textures=tfds:dtd"
_FAR_FROM_CIFAR = f"far_mnist=tfds:mnist,far_svhn=tfds:svhn_cropped,{_TEXTURES}"
# Those of OpenOOD's sets that TFDS has, but for Places365, whose download is 31 GB.
# OpenOOD has no benchmark for SVHN, so that row is our choice.
_USUAL_FOR = {
    "tfds:cifar10": f"near_cifar100=tfds:cifar100,{_FAR_FROM_CIFAR}",
    "tfds:cifar100": f"near_cifar10=tfds:cifar10,{_FAR_FROM_CIFAR}",
    "tfds:mnist": f"near_fashion=tfds:fashion_mnist,far_cifar10=tfds:cifar10,{_TEXTURES}",
    "tfds:svhn_cropped": f"far_cifar10=tfds:cifar10,far_cifar100=tfds:cifar100,{_TEXTURES}",
}
_MOST_SETS = 32


def sources(config: DataSettings) -> dict[str, str]:
    """Each set's source, by its name."""
    items = [item.strip() for item in config.ood_sets.split(",") if item.strip()]
    items = [each for item in items for each in (_usual(config) if item == USUAL else [item])]
    if len(items) > _MOST_SETS:
        raise UserError(f"{KEY} has {len(items)} sets. The limit is {_MOST_SETS}.")
    found: dict[str, str] = {}
    for item in items:
        name, _, source = (part.strip() for part in item.partition("="))
        if not source or not re.fullmatch(r"[\w-]{1,40}", name):
            raise UserError(
                f"{item!r} in {KEY} is not NAME=SOURCE. Write, for example, "
                "near=other_birds,far=tfds:svhn_cropped. A name has up to 40 letters, digits, "
                "_ and -, and a source has no comma."
            )
        if name in found:
            raise UserError(f"{KEY} has two sets named {name!r}. Give each its own name.")
        found[name] = source
    return found


def without_sources(config: DataSettings) -> str:
    """The key's value with the names alone, which stay the same when the files move."""
    return ",".join(f"{name}=" for name in sorted(sources(config)))


def load(config: DataSettings, like: Dataset) -> dict[str, Pixels]:
    """Each set's test images, or all of them if it is not split, preprocessed as `like` was."""
    sets: dict[str, Pixels] = {}
    for name, source in sources(config).items():
        try:
            images = load_ood(dataclasses.replace(config, ood_source=source), like)
        except UserError as error:
            reason = str(error).replace("data.ood_source", "Its source")
            reason = reason.replace("set data.source", f"set {KEY}")
            raise type(error)(f"The set {name!r} of {KEY} cannot be read. {reason}") from error
        if images is None or not len(images):
            raise UserError(f"The set {name!r} of {KEY} has no images.")
        sets[name] = images
    return sets


def _usual(config: DataSettings) -> list[str]:
    if config.source not in _USUAL_FOR:
        raise UserError(
            f"{KEY}={USUAL} needs a data.source among {', '.join(_USUAL_FOR)}. For other data, "
            f"name the sets yourself, as in {KEY}={_USUAL_FOR['tfds:cifar10']}."
        )
    return _USUAL_FOR[config.source].split(",")
