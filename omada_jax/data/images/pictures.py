"""Image files, read upright and at 8 bits whatever their format."""

import contextlib
import functools
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from omada_jax.data.images.depth import Depth, depth_for, to_eight_bits
from omada_jax.data.limits import MAX_FILE_PIXELS, MAX_JPEG_PIXELS
from omada_jax.errors import UserError

# Those besides JPEG. Raster formats only: Pillow would hand some others to outside programs.
_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF")
_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".jp2", ".pgm", ".pnm")
_INTEGERS, _FLOATS = 1, 2
_FULL = Depth()
_GREY_MODES = ("1", "L", "I", "F")
_NOT_AN_IMAGE = "it is not an image in a known format, such as PNG or JPEG"
_SUBFILE_TYPE, _IS_REDUCED = 254, 1

# A file's path, or an open file, such as an upload.
ImageSource = str | Path | BinaryIO

with contextlib.suppress(ImportError):  # A bundle's predict.py may run without it.
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)


class UnreadableImage(UserError):
    """A file that is not a whole image of a known format and an allowed size."""

    def __init__(self, path: ImageSource, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.\nReplace the file or remove it.")
        self.reason = reason


class OversizedImage(UnreadableImage):
    def __init__(self, path: ImageSource, most_pixels: int = MAX_FILE_PIXELS) -> None:
        super().__init__(
            path,
            f"it has more than the limit of {most_pixels:,} pixels, or {MAX_JPEG_PIXELS:,} for a "
            "JPEG that is not progressive; shrink it",
        )


def measure(path: str | Path) -> tuple[int, int, int]:
    """The upright height, width and colour channels of a file, from its header."""
    return header(path)[:3]


def header(path: str | Path) -> tuple[int, int, int, bool]:
    """As `measure`, and whether the file has further pages or frames."""
    with _opened(path) as picture:
        width, height = picture.size
        # Asking a PNG for EXIF data that is not in its header would decode the whole file.
        if "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in range(
            5, 9
        ):
            width, height = height, width
        # Pillow widens 16-bit grey with alpha to RGBA.
        is_grey = picture.mode.startswith(_GREY_MODES) or _png_layout(picture) == "LA;16B"
        return height, width, 1 if is_grey and picture.mode != "LAB" else 3, _has_pages(picture)


def _has_pages(picture: Image.Image) -> bool:
    with contextlib.suppress(Exception):  # Damage past the first page does not spoil that one.
        for page in itertools.islice(ImageSequence.Iterator(picture), 1, None):
            # A TIFF may hold smaller versions of its one picture.
            if not getattr(page, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _IS_REDUCED:
                return True
    return False


def may_be_deep(path: str) -> bool:
    return path.lower().endswith(_DEEP_SUFFIXES)


def extremes(path: str | Path) -> tuple[int, float, float]:
    """The kind of a file's values, the least and the greatest. All are 0 for a file of 8 bits."""
    with _opened(path) as picture:
        if picture.mode == "F" or picture.mode.startswith("I"):
            values = np.asarray(picture)
            return _FLOATS if picture.mode == "F" else _INTEGERS, values.min(), values.max()
        if not _is_deep_colour(picture):
            return 0, 0, 0
    return _INTEGERS, 0, _deep_colour(path)[..., :3].max()


def depth_of(found: np.ndarray, array_peaks: list[float]) -> Depth:
    """From rows of `extremes`."""
    floats = found[found[:, 0] == _FLOATS, 1:]
    return depth_for(
        [*found[found[:, 0] == _INTEGERS, 2], *array_peaks], floats[np.isfinite(floats)]
    )


def decode(
    path: ImageSource, needed_side: int, depth: Depth = _FULL, most_pixels: int = MAX_FILE_PIXELS
) -> Image.Image:
    """A file's first frame, as L, LA, RGB or RGBA. A JPEG may shrink towards `needed_side`."""
    with _opened(path, most_pixels) as picture:
        if picture.width * picture.height > most_pixels:
            needed_side = max(1, min(needed_side, min(picture.size) // 4))
        picture.draft(None, (needed_side, needed_side))
        if depth.white != _FULL.white and _is_deep_colour(picture):
            return Image.fromarray(to_eight_bits(_deep_colour(path)[..., :3], 0, depth.white))
        _rescale_colour_key(picture)
        # Pillow turns such a TIFF round by itself only up to 8 bits.
        is_negative = (
            getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        )
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "F" or picture.mode.startswith("I"):
            return _deep_grey(picture, depth, is_negative)
        if picture.has_transparency_data:
            return picture.convert("RGBA")
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


@contextlib.contextmanager
def _opened(path: ImageSource, most_pixels: int = MAX_FILE_PIXELS) -> Iterator[Image.Image]:
    # Given a name, Pillow maps a plain TIFF into memory, and scrambles it if it is rotated.
    with opened_file(path) as file:
        is_jpeg = file.read(3) == b"\xff\xd8\xff"
        file.seek(0)
        # `Image.open` would refuse a large JPEG, and take a phone's depth map for a second frame.
        picture = JpegImageFile(file) if is_jpeg else Image.open(file, formats=_known_formats())
        shrinks = is_jpeg and not picture.info.get("progressive")
        if picture.width * picture.height > (MAX_JPEG_PIXELS if shrinks else most_pixels):
            raise OversizedImage(path, most_pixels)
        yield picture


@functools.cache
def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextlib.contextmanager
def opened_file(path: ImageSource) -> Iterator[BinaryIO]:
    """Any failure in the block becomes an `UnreadableImage`."""
    try:
        with contextlib.ExitStack() as opened:
            if isinstance(path, str | os.PathLike):
                if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
                    raise ValueError("it is not an ordinary file")
                file: BinaryIO = opened.enter_context(open(path, "rb"))
            else:
                file = path
            is_empty = not file.seek(0, os.SEEK_END)
            file.seek(0)
            yield file
    except UnreadableImage:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise OversizedImage(path) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is empty" if is_empty else _NOT_AN_IMAGE) from error
    except SyntaxError as error:  # Pillow's word for a damaged header.
        raise UnreadableImage(path, f"it is damaged ({error})") from error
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


def _raw_modes(picture: Image.Image) -> list[str]:
    tiles = picture.tile if picture.format in ("PNG", "TIFF") else []  # type: ignore[attr-defined]
    return [tile.args if isinstance(tile.args, str) else tile.args[0] for tile in tiles]


def _is_deep_colour(picture: Image.Image) -> bool:
    return any(mode.startswith(("RGB;16", "RGBA;16")) for mode in _raw_modes(picture))


def _deep_colour(path: ImageSource) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    halves = []
    for swaps in (False, True):
        with _opened(path) as picture:
            tiles = picture.tile  # type: ignore[attr-defined]
            for number, mode in enumerate(_raw_modes(picture) if swaps else ()):
                other, given = mode[:-1] + ("L" if mode[-1] == "B" else "B"), tiles[number].args
                arguments = other if isinstance(given, str) else (other, *given[1:])
                tiles[number] = tiles[number]._replace(args=arguments)
            halves.append(np.asarray(ImageOps.exif_transpose(picture), np.uint16))
    return halves[0] << 8 | halves[1]


def _deep_grey(picture: Image.Image, depth: Depth, is_negative: bool) -> Image.Image:
    """Scales 16-bit and floating-point grey, which Pillow's own conversion would clip."""
    values = np.asarray(picture)
    levels = depth[1:] if picture.mode == "F" else (0, depth.white)
    pixels = to_eight_bits(values, *levels)
    grey = Image.fromarray(255 - pixels if is_negative else pixels)
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey
