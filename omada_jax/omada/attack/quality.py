"""Whether a set's labels fit its images."""

import numpy as np

from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.trained import Generator

_MOST_SAMPLES, _LEAST_RELABELLED = 4096, 0.05
_SURE = 0.9


def assess(
    samples: OmadaSet,
    generator: Generator,
    train_labels: np.ndarray,
    labels_saw_images: bool = False,
) -> dict[str, float]:
    """The judge is the latent classifier, at each image's own code.

    The encoder brings an image back among the codes that the classifier was trained on, which the
    attack's points have left. Labels that keep their source's class nearly always fit, so the
    agreement is that of samples that are sure of another class, if there are enough. A label that
    was given to the image, and not to the point, is itself the judge of its ambiguity.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(samples))[:_MOST_SAMPLES])
    labels = samples.soft_labels[rows]
    seen = generator.classify(generator.encode(samples.images[rows]))
    relabelled = labels.argmax(axis=1) != train_labels[samples.sources[rows]]
    is_sure = labels.max(axis=1) >= _SURE
    flipped = relabelled & is_sure
    judged = flipped if flipped.mean() >= _LEAST_RELABELLED else slice(None)
    return {
        "label_agreement": float(np.mean((seen.argmax(axis=1) == labels.argmax(axis=1))[judged])),
        "really_ambiguous": float(
            np.mean(~is_sure & ((seen.max(axis=1) < _SURE) | labels_saw_images))
        ),
    }
