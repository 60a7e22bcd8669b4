"""From points on attack paths to uint8 images: the values of `attack.images`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from omada_jax.data import Split
from omada_jax.omada.generator.trained import Generator


class Points(NamedTuple):
    codes: np.ndarray
    probs: np.ndarray  # The latent classifier's, at each code.
    starts: np.ndarray  # The code that each point's path began at.
    sources: np.ndarray  # That code's row in the training split.
    others: np.ndarray  # The class that the path leads towards.
    views: np.ndarray | None = None  # The warped images that the paths began at, if they did.

    def origins(self, train: Split) -> np.ndarray:
        return train.images[self.sources] if self.views is None else self.views


def as_stored(blends: np.ndarray, like: Split) -> np.ndarray:
    """Pixels are rounded, and features are not."""
    return (blends.round() if like.images.dtype == np.uint8 else blends).astype(like.images.dtype)


def _decoded(points: Points, generator: Generator, *_: object) -> np.ndarray:
    return generator.decode(points.codes)


def _difference(points: Points, generator: Generator, train: Split, *_: object) -> np.ndarray:
    """The real image plus what the path changed in the decoded one, so that it keeps its detail."""
    if train.images.dtype != np.uint8:  # Features lose nothing in decoding.
        return generator.decode(points.codes)
    starts, of_point = np.unique(points.starts, axis=0, return_inverse=True)
    before = generator.decode(starts)[of_point.ravel()]  # NumPy 2.0.0 gives it a second axis.
    change = generator.decode(points.codes).astype(np.int16) - before
    return np.clip(points.origins(train) + change, 0, 255).astype(np.uint8)


def _blend(points: Points, _: Generator, train: Split, rng: np.random.Generator) -> np.ndarray:
    """The control: the source and a real image of the other class, in the label's proportions."""
    partners = points.sources.copy()  # For a class with no training image.
    for other in np.intersect1d(points.others, train.labels):
        wanted = points.others == other
        partners[wanted] = rng.choice(np.flatnonzero(train.labels == other), wanted.sum())
    each = np.arange(len(partners))
    own, other = points.probs[each, train.labels[points.sources]], points.probs[each, points.others]
    share = (other / np.maximum(own + other, 1e-30))[:, None, None, None]
    blended = (1 - share) * points.origins(train) + share * train.images[partners]
    return as_stored(blended, train)


RENDERERS: dict[str, Callable[[Points, Generator, Split, np.random.Generator], np.ndarray]] = {
    "decoded": _decoded,
    "difference": _difference,
    "blend": _blend,
}
