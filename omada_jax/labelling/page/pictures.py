"""Any image file that training can read, as a JPEG that any browser can show."""

import io

from PIL import Image

from omada_jax.data.images.depth import Depth
from omada_jax.data.images.pictures import decode

CARD_SIDE, LARGE_SIDE = 512, 1600


def shown_file(path: str, side: int, depth: Depth) -> bytes:
    return shown(decode(path, side, depth), side)


def shown(picture: Image.Image, side: int) -> bytes:
    if picture.mode in ("LA", "RGBA"):
        backdrop = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA")).convert("RGB")
    picture.thumbnail((side, side))
    # Every pixel of a tiny image is seen, so none may be blurred by compression.
    quality = {"quality": 85} if max(picture.size) > 128 else {"quality": 100, "subsampling": 0}
    picture.save(buffer := io.BytesIO(), "JPEG", **quality)
    return buffer.getvalue()
