"""Arrays and Pillow images, prepared as `read_image` prepares a file."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from omada_jax.data import cache
from omada_jax.data.images.arrays import as_images
from omada_jax.data.images.lazy import LazyImages, Pixels, pixel_hash
from omada_jax.data.images.preprocessing import Preprocessing, framed


def conform(
    images: np.ndarray, preprocessing: Preprocessing, cache_dir: str | Path = ""
) -> np.ndarray:
    """A batch of images as uint8 NHWC, each as `read_image` would read it from a PNG file."""
    images = as_images({"images": images}, preprocessing.depth.white)["images"]
    if images.shape[1:] == preprocessing.shape:
        return images
    conformed = cache.allocate((len(images), *preprocessing.shape), cache_dir)
    for row, pixels in enumerate(images):
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        conformed[row] = framed(picture, preprocessing)
    return conformed


def conform_picture(picture: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """One Pillow image as an upright uint8 HWC array."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):  # Converting would clip these to 8 bits.
        return conform(np.asarray(picture)[None, ..., None], preprocessing)[0]
    return framed(
        picture.convert("RGBA" if picture.has_transparency_data else "RGB"), preprocessing
    )


def conform_lazily(images: Pixels, preprocessing: Preprocessing) -> LazyImages:
    """As `conform`, but each uint8 image is resized only when it is asked for."""
    if isinstance(images, LazyImages) and images.image_shape == preprocessing.shape:
        return images
    salt = repr((images.shape[1:], preprocessing)).encode()
    hashes = np.fromiter((pixel_hash(images[row], salt) for row in range(len(images))), np.uint64)
    return LazyImages(
        preprocessing.shape,
        hashes,
        np.arange(len(images)),
        lambda row: conform(images[row : row + 1], preprocessing)[0],
    )
