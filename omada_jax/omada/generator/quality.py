"""Whether a trained generator is good enough to train on, judged on held-out images."""

from typing import Any

import numpy as np

from omada_jax.data import Split
from omada_jax.omada.generator.trained import Generator, to_signed

_MOST_IMAGES = 2000


def assess(generator: Generator, held_out: Split) -> dict[str, Any]:
    """Errors are mean absolute differences on [-1, 1]. `problems` is empty for a sound one."""
    every = -(-len(held_out) // _MOST_IMAGES)
    images, labels = held_out.images[::every], held_out.labels[::every]
    z = generator.encode(images)
    rebuilt = generator.decode(z)
    predicted = generator.classify(z).argmax(axis=-1)
    predicted_again = generator.classify(generator.encode(rebuilt)).argmax(axis=-1)
    signed = to_signed(images)
    figures = {
        "latent_accuracy": float(np.mean(predicted == labels)),
        "reconstruction_error": float(np.abs(to_signed(rebuilt) - signed).mean()),
        "mean_image_error": float(np.abs(signed.mean(axis=0) - signed).mean()),
        "class_kept": float(np.mean(predicted_again == predicted)),
        "latent_rms": float(np.sqrt(np.mean(z**2))),
    }
    chance = np.bincount(labels).max() / len(labels)
    spread = to_signed(rebuilt).std(axis=0).mean() / max(signed.std(axis=0).mean(), 1e-9)
    problems = []
    if spread < 0.25:
        problems.append("The generator has collapsed: it decodes nearly one image for every code.")
    elif figures["reconstruction_error"] >= figures["mean_image_error"]:
        problems.append("Reconstructions are no nearer their images than the mean image is.")
    if figures["latent_accuracy"] < chance + 0.15 * (1 - chance):
        problems.append(
            f"The latent classifier is right on {figures['latent_accuracy']:.0%} of held-out "
            f"images, against {chance:.0%} by chance, so its labels mean little."
        )
    if figures["class_kept"] < 0.5:
        problems.append(
            f"Only {figures['class_kept']:.0%} of reconstructions keep their class, so decoded "
            "images may not match their labels."
        )
    return {**figures, "problems": problems}
