"""How any image becomes a network's input, in training and in prediction alike."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageOps

from omada_jax._moved import former_names
from omada_jax.data.images.depth import Depth
from omada_jax.data.images.pictures import ImageSource, decode
from omada_jax.data.limits import MAX_FILE_PIXELS
from omada_jax.errors import UserError, unknown_choice

__getattr__ = former_names(
    __name__, {name: f"data.images.conforming:{name}" for name in ("conform", "conform_lazily")}
)
RESIZE_MODES = ("crop", "pad", "stretch")
# Pillow widens these filters when it shrinks an image, so nothing aliases.
FILTERS = {each.name.lower(): each for each in Image.Resampling}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The shape that images are given, and how they get there.

    `resize` is "crop" (fill the frame, keep the centre), "pad" (fit inside it) or "stretch".
    `background` is the RGB colour behind transparent pixels and of padding. A crop may first scale
    the shorter side to `shorter_side`, as a backbone's own preprocessing does, and lose a margin.
    `depth` is the one scale of all files and arrays of more than 8 bits.
    """

    height: int
    width: int
    channels: int
    resize: str = "crop"
    background: tuple[int, int, int] = (255, 255, 255)
    shorter_side: int = 0
    filter: str = "bicubic"
    depth: Depth = Depth()  # noqa: RUF009 (It is a tuple.)

    def __post_init__(self) -> None:
        if self.resize not in RESIZE_MODES:
            raise unknown_choice("resize mode", self.resize, RESIZE_MODES)
        if self.filter not in FILTERS:
            raise unknown_choice("filter", self.filter, FILTERS)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def to_dict(self) -> dict[str, Any]:
        """The fields, as JSON can hold them."""
        fields = {**dataclasses.asdict(self), "background": list(self.background)}
        for name in ("shorter_side", "filter", "depth"):  # Older readers do not know these.
            if fields[name] == getattr(Preprocessing, name):
                del fields[name]
        return fields | ({"depth": self.depth._asdict()} if "depth" in fields else {})

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Preprocessing":
        values: dict[str, Any] = {**fields, "background": tuple(fields["background"])}
        values["depth"] = Depth(**fields.get("depth", {}))
        return cls(**values)


def parse_colour(text: str) -> tuple[int, int, int]:
    """The RGB value of a name such as "white", or of "#rrggbb"."""
    try:
        red, green, blue = ImageColor.getrgb(text)[:3]
    except ValueError as error:
        raise UserError(
            f"data.background is {text!r}. Give a colour such as white, black or '#808080'."
        ) from error
    return red, green, blue


def read_image(
    path: ImageSource, preprocessing: Preprocessing, most_pixels: int = MAX_FILE_PIXELS
) -> np.ndarray:
    """One file as an upright uint8 HWC array. Raises `UserError` if it cannot be read."""
    # A JPEG decodes faster at a reduced scale; at four times the target, little differs.
    needed = 4 * max(preprocessing.height, preprocessing.width)
    return framed(decode(path, needed, preprocessing.depth, most_pixels), preprocessing)


def framed(picture: Image.Image, to: Preprocessing) -> np.ndarray:
    # Flatten before resizing, or hidden colour would bleed into visible pixels.
    if picture.mode in ("LA", "RGBA"):
        backdrop = Image.new("RGBA", picture.size, to.background)
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    mode = "L" if to.channels == 1 else "RGB"
    if picture.mode != mode:
        picture = picture.convert(mode)
    size, resample = (to.width, to.height), FILTERS[to.filter]
    if picture.size != size:
        if to.resize == "crop" and to.shorter_side:
            picture = _centre(picture, size, to.shorter_side, resample)
        elif to.resize == "crop":
            picture = ImageOps.fit(picture, size, resample)
        elif to.resize == "pad":
            picture = _pad(picture, size, to.background, resample)
        else:
            picture = picture.resize(size, resample)
    return np.array(picture).reshape(to.shape)


def _centre(picture: Image.Image, size: tuple[int, int], side: int, resample: int) -> Image.Image:
    """Equals scaling the whole picture and then cropping it, to within a grey level."""
    scaled = np.array(picture.size) * side // min(picture.size)
    corner = (scaled - size) // 2
    box = np.stack([corner, corner + size]) * picture.size / scaled
    return picture.resize(size, resample, tuple(box.ravel().tolist()))


def _pad(
    picture: Image.Image, size: tuple[int, int], colour: tuple[int, int, int], resample: int
) -> Image.Image:
    # ImageOps.pad fails on an image so thin that one side rounds to no pixels.
    scale = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    frame = Image.new("RGB", size, colour).convert(picture.mode)
    corner = ((size[0] - width) // 2, (size[1] - height) // 2)
    frame.paste(picture.resize((width, height), resample), corner)
    return frame
