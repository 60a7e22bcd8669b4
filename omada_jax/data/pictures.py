"""Image files, read upright and at 8 bits whatever their format."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from omada_jax.data.limits import MAX_FILE_PIXELS
from omada_jax.errors import UserError

# Raster formats only: Pillow would hand some others to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_GREY_MODES = ("1", "L", "I", "F")
_TOO_LARGE = f"it has more than the limit of {MAX_FILE_PIXELS:,} pixels; shrink it"


class UnreadableImage(UserError):
    """A file that is not a whole image of a known format and an allowed size."""

    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.\nReplace the file or remove it.")
        self.reason = reason


def measure(path: str | Path) -> tuple[int, int, int]:
    """The upright height, width and colour channels of a file, from its header."""
    with _opened(path) as picture:
        width, height = picture.size
        # Asking a PNG for EXIF data that is not in its header would decode the whole file.
        if "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in range(
            5, 9
        ):
            width, height = height, width
        # Pillow widens 16-bit grey with alpha to RGBA.
        is_grey = picture.mode.startswith(_GREY_MODES) or _png_layout(picture) == "LA;16B"
        return height, width, 1 if is_grey and picture.mode != "LAB" else 3


def decode(path: str | Path, needed_side: int) -> Image.Image:
    """A file's first frame, as L, LA, RGB or RGBA. A JPEG may shrink towards `needed_side`."""
    with _opened(path) as picture:
        picture.draft(None, (needed_side, needed_side))
        _rescale_colour_key(picture)
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "F" or picture.mode.startswith("I"):
            return _to_eight_bits(picture)
        if picture.has_transparency_data:
            return picture.convert("RGBA")
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and scrambles it if it is rotated.
        with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_FILE_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(path, _TOO_LARGE) from error
    except UnidentifiedImageError as error:
        unknown = "it is not an image in a known format, such as PNG or JPEG"
        raise UnreadableImage(path, unknown if os.path.getsize(path) else "it is empty") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error


def _png_layout(picture: Image.Image) -> object:
    """How a PNG that is not yet loaded stores its pixels, such as "L;4"."""
    return picture.tile[0].args if isinstance(picture, PngImageFile) and picture.tile else None


def _rescale_colour_key(picture: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that marks transparency."""
    key, layout = picture.info.get("transparency"), _png_layout(picture)
    if isinstance(key, tuple) and layout == "RGB;16B":
        picture.info["transparency"] = tuple(value >> 8 for value in key)
    elif isinstance(key, int) and layout in ("L;2", "L;4"):
        white = 3 if layout == "L;2" else 15
        if key <= white:
            picture.info["transparency"] = key * 255 // white


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    """Scales 16-bit and floating-point grey, which Pillow's own conversion would clip."""
    values = np.asarray(picture)
    white = 1 if picture.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits")
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey
