"""Small pictures for pages, and whether a page is one of ours."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

_SIDE = 224


def thumbnail(pixels: np.ndarray, side: int = _SIDE, quality: int = 75) -> bytes:
    """A JPEG, or a PNG if it is so small that its pixels show."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG" if image.width > 64 else "PNG", quality=quality)
    return buffer.getvalue()


def is_page(path: Path, kind: str) -> bool:
    """`kind` is what stands above the page's title."""
    with path.open("rb") as file:
        return f'<p class="kind">{kind}</p>'.encode() in file.read(1 << 16)
