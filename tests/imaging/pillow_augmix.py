"""AugMix written the plain way with Pillow, one image at a time: the reference for the tests."""

import numpy as np
from PIL import Image, ImageOps

NAMES = (
    "autocontrast",
    "equalize",
    "posterize",
    "solarize",
    "rotate",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
)


def to_pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def to_array(image):
    return np.atleast_3d(np.asarray(image))


def operate(image, name, level, sign):
    if name == "autocontrast":
        return ImageOps.autocontrast(image)
    if name == "equalize":
        return ImageOps.equalize(image)
    if name == "posterize":
        return ImageOps.posterize(image, 4 - int(0.4 * level))
    if name == "solarize":
        return ImageOps.solarize(image, 256 - int(25.6 * level))
    if name == "rotate":
        return image.rotate(sign * int(3 * level), Image.Resampling.BILINEAR)
    matrix = {
        "shear_x": (1, sign * 0.03 * level, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, sign * 0.03 * level, 1, 0),
        "translate_x": (1, 0, sign * int(image.width / 3 * level / 10), 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, sign * int(image.height / 3 * level / 10)),
    }[name]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def augmix(rng, pixels):
    """One uint8 image to one float image in [0, 1]."""
    original = to_pillow(pixels)
    mixture = np.zeros(pixels.shape, np.float32)
    for weight in rng.dirichlet([1, 1, 1]).tolist():
        image = original
        for _ in range(rng.integers(1, 4)):
            sign = 1 if rng.random() < 0.5 else -1
            image = operate(image, NAMES[rng.integers(9)], rng.uniform(0.1, 3), sign)
        mixture += np.float32(weight) * to_array(image)
    strength = np.float32(rng.beta(1, 1))
    return ((1 - strength) * pixels + strength * mixture) / 255
