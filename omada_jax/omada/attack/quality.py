"""Whether a set's labels fit its images."""

from collections.abc import Callable, Mapping

import numpy as np

from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.quality import looks, pass_mark
from omada_jax.omada.generator.trained import Generator, to_signed

_MOST_SAMPLES, _LEAST_RELABELLED = 4096, 0.05
_SURE = 0.9
_NEAR_EXTREME = 5  # Of 255.
_FEWEST_ARRIVALS = 0.1


def assess(
    samples: OmadaSet,
    generator: Generator,
    train_labels: np.ndarray,
    labels_saw_images: bool = False,
    judge: Callable[[np.ndarray], np.ndarray] | None = None,
    most_judged: int = _MOST_SAMPLES,
) -> dict[str, float]:
    """`judge` gives the classes of images. Without one, the generator's own encoder judges.

    Labels that keep their source's class nearly always fit, so the agreement is that of samples
    that are sure of another class, if there are enough. Whether an image is ambiguous is for the
    latent classifier to say, at the image's own code, unless the label was given to the image.
    """
    rows = np.random.default_rng(0).permutation(len(samples))[:_MOST_SAMPLES]
    images, labels = samples.images[rows], samples.soft_labels[rows]
    seen = generator.classify(generator.encode(images))
    relabelled = labels.argmax(axis=1) != train_labels[samples.sources[rows]]
    is_sure = labels.max(axis=1) >= _SURE
    flipped = relabelled & is_sure
    judged = np.flatnonzero(flipped | (flipped.mean() < _LEAST_RELABELLED))[:most_judged]
    classes = judge(images[judged]) if judge else seen[judged].argmax(axis=1)
    return {
        "label_agreement": float(np.mean(classes == labels[judged].argmax(axis=1))),
        "really_ambiguous": float(
            np.mean(~is_sure & ((seen.max(axis=1) < _SURE) | labels_saw_images))
        ),
    }


def assess_given(
    samples: OmadaSet, real: np.ndarray, judge: Callable[[np.ndarray], np.ndarray], most_judged: int
) -> dict[str, float]:
    """For a set with no generator. The agreement is that of its sure samples, if it has enough.

    A label that is split between classes agrees with each that has half of its top probability.
    """
    rows = np.random.default_rng(0).permutation(len(samples))[:_MOST_SAMPLES]
    images, labels = samples.images[rows], samples.soft_labels[rows]
    is_sure = labels.max(axis=1) >= _SURE
    judged = np.flatnonzero(is_sure | (is_sure.mean() < _LEAST_RELABELLED))[:most_judged]
    agreement = np.mean(labels[judged, judge(images[judged])] >= labels[judged].max(axis=1) / 2)
    return {"label_agreement": float(agreement), **looks(to_signed(images), to_signed(real))}


def saturated(images: np.ndarray) -> float:
    """The share of values at either end of their range, in some of the images."""
    some = images[:: -(-len(images) // _MOST_SAMPLES)]
    return float(np.mean((some <= _NEAR_EXTREME) | (some >= 255 - _NEAR_EXTREME)))


def problems(figures: Mapping[str, float], classes: int) -> list[str]:
    """A sentence for each check that these figures fail."""
    found = []
    if figures.get("reached_target", 1) < _FEWEST_ARRIVALS:
        found.append(f"Only {figures['reached_target']:.0%} of the paths reach their target.")
    if figures["label_agreement"] < pass_mark(1 / classes, figures["judge_accuracy"]):
        found.append(
            f"Another classifier agrees with {figures['label_agreement']:.0%} of the samples' "
            f"labels, against {1 / classes:.0%} by chance and {figures['judge_accuracy']:.0%} on "
            "real images."
        )
    return found
