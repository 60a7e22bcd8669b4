"""Whether a trained generator is good enough to train on, judged on held-out images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from omada_jax.data import Split
from omada_jax.omada.generator.trained import Generator, to_signed

_MOST_IMAGES = 2000
# docs/generator.md gives the figures of good and bad generators that these limits lie between.
LEAST_SPREAD, _LEAST_DETAIL = 0.25, 0.4
# A classifier must close this share of the gap between chance and the accuracy that is possible.
LEAST_SKILL = 0.15
_THUMBNAIL_SIDE = 4


def assess(generator: Generator, held_out: Split) -> dict[str, Any]:
    """`problems` is empty for a sound generator. A run adds the checks that need a judge."""
    figures = measure(generator, held_out)
    return {**figures, "problems": problems(figures)}


def measure(generator: Generator, held_out: Split, most: int = _MOST_IMAGES) -> dict[str, float]:
    """Errors are mean absolute differences on [-1, 1]."""
    every = -(-len(held_out) // most)
    images, labels = held_out.images[::every], held_out.labels[::every]
    z = generator.encode(images)
    rebuilt = generator.decode(z)
    predicted = generator.classify(z).argmax(axis=-1)
    predicted_again = generator.classify(generator.encode(rebuilt)).argmax(axis=-1)
    real, decoded = to_signed(images), to_signed(rebuilt)
    return {
        "latent_accuracy": float(np.mean(predicted == labels)),
        "reconstruction_error": float(np.abs(decoded - real).mean()),
        "mean_image_error": float(np.abs(real.mean(axis=0) - real).mean()),
        "class_kept": float(np.mean(predicted_again == predicted)),
        "latent_rms": float(np.sqrt(np.mean(z**2))),
        "chance": float(np.bincount(labels).max() / len(labels)),
        **looks(decoded, real),
    }


def looks(made: np.ndarray, real: np.ndarray) -> dict[str, float]:
    """How much the images differ, and how much neighbouring pixels do, beside real images."""
    return {
        "spread": float(made.std(axis=0).mean() / max(real.std(axis=0).mean(), 1e-9)),
        "detail": float(_contrast(made) / max(_contrast(real), 1e-9)),
    }


def problems_of_looks(figures: Mapping[str, Any], images: str) -> list[str]:
    """The checks that need no encoder. `images` is what the sentences call them."""
    found = []
    if figures["detail"] < _LEAST_DETAIL:
        found.append(
            f"{images} are smudges, with {figures['detail']:.0%} of the real images' detail."
        )
    if figures.get("kid", 0) > figures.get("kid_of_thumbnails", np.inf):
        found.append(
            f"{images} look less real than blurred thumbnails: their KID is "
            f"{figures['kid']:.2f}, against {figures['kid_of_thumbnails']:.2f}."
        )
    return found


def problems(figures: Mapping[str, Any]) -> list[str]:
    """A sentence for each check that these figures fail."""
    found, chance = [], figures["chance"]
    if figures["spread"] < LEAST_SPREAD:
        found.append("The generator has collapsed: it decodes nearly one image for every code.")
    elif figures["reconstruction_error"] >= figures["mean_image_error"]:
        found.append("Reconstructions are no nearer their images than the mean image is.")
    found += problems_of_looks(figures, "Reconstructions")
    if figures["latent_accuracy"] < pass_mark(chance):
        found.append(
            f"The latent classifier is right on {figures['latent_accuracy']:.0%} of held-out "
            f"images, against {chance:.0%} by chance, so its labels mean little."
        )
    if "recognised" not in figures:
        if figures["class_kept"] < 0.5:
            found.append(
                f"Only {figures['class_kept']:.0%} of reconstructions keep their class, so decoded "
                "images may not match their labels."
            )
    elif figures["recognised"] < pass_mark(chance, figures["judge_accuracy"]):
        found.append(
            f"Another classifier recognises {figures['recognised']:.0%} of the reconstructions, "
            f"and {figures['judge_accuracy']:.0%} of the real images, so decoded images will not "
            "match their labels."
        )
    return found


def pass_mark(chance: float, possible: float = 1.0) -> float:
    return chance + LEAST_SKILL * (possible - chance)


def thumbnails(images: np.ndarray) -> np.ndarray:
    """The images shrunk to a few pixels and enlarged again, which leaves only smudges."""
    _, height, width, _ = images.shape
    means = [
        [cell.mean(axis=(1, 2)) for cell in np.array_split(band, min(_THUMBNAIL_SIDE, width), 2)]
        for band in np.array_split(images, min(_THUMBNAIL_SIDE, height), 1)
    ]
    small = np.transpose(means, (2, 0, 1, 3))
    zoom = np.divide(images.shape, small.shape)
    large = ndimage.zoom(small, zoom, order=1, mode="nearest", grid_mode=True)
    return large.round().astype(np.uint8)


def _contrast(images: np.ndarray) -> float:
    """The mean difference between neighbouring pixels."""
    return float(sum(np.abs(np.diff(images, axis=axis)).sum() for axis in (1, 2)) / images.size)
