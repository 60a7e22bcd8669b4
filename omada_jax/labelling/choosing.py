"""Which images would teach the kernel head most.

The head is also a Gaussian process, so it knows how far a label would lower its variance on every
other image, before that label is given. Each pick lowers it most, summed over the images that the
head is unsure of. With no labels yet that gives typical images, and later ones near the boundaries.
A pick lowers the variance around itself, so the next one lies elsewhere.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from omada_jax.classifier import kernel

_NOISE = 0.1
# The images on which the variance counts: so many, or two for each pick.
_TARGETS = 2000
# Past this many labels a sample of them spans the kernel, which keeps the wait short.
_LANDMARKS = 1024


class Points(NamedTuple):
    """`groups` are each kernel's features at unit length, and `row_of` has each file's row."""

    row_of: dict[str, int]
    groups: list[np.ndarray]


class Head(NamedTuple):
    fit: kernel.Fit

    @classmethod
    def on(
        cls,
        points: Points,
        rows: np.ndarray,
        labels: np.ndarray,
        together: np.ndarray | None = None,
    ) -> "Head":
        """Every class up to the highest label must occur."""
        groups = [own[rows] for own in points.groups]
        copies = np.unique(groups[-1][:, :8].round(4), axis=0, return_inverse=True)[1].ravel()
        units = [own.__getitem__ for own in groups]
        sizes = (int(labels.max()) + 1, min(len(rows), _LANDMARKS))
        return cls(kernel.fit(units, labels, copies, *sizes, together=together))

    @property
    def weights(self) -> np.ndarray:
        return np.array(self.fit.choices["group_weights"], np.float32)

    def probabilities(self, points: Points) -> np.ndarray:
        params = self.fit.params
        logits = np.tile(params["bias"], (len(points.row_of), 1))
        for n in np.flatnonzero(self.weights):
            similar = points.groups[n] @ params[f"landmarks{n}"]
            logits += np.exp(similar, out=similar) @ (params[f"weights{n}"] / np.float32(np.e))
        return special.softmax(logits, axis=1)


def choose(
    points: Points,
    labelled: np.ndarray,
    candidates: np.ndarray,
    count: int,
    probabilities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[int]:
    """Up to `count` of the `candidates`. `probabilities` and `weights` are a head's, if any."""
    rows = np.random.default_rng(0).permutation(np.setdiff1d(range(len(points.row_of)), labelled))
    doubt = np.ones(len(points.row_of), np.float32)
    if probabilities is not None:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        doubt = (1 - first + second + 1e-6).astype(np.float32)
    rows = rows[np.argsort(-doubt[rows], kind="stable")]
    is_candidate = np.isin(rows, candidates)
    is_kept = np.arange(len(rows)) < max(_TARGETS, 2 * count)
    is_kept |= is_candidate & (np.cumsum(is_candidate) <= count)
    rows, is_open = rows[is_kept], is_candidate[is_kept]
    if not is_open.any():
        return []

    covariance, picks = _covariance(points, rows, labelled[-_LANDMARKS:], weights), []
    doubt = doubt[rows]
    lowered = np.square(covariance) @ doubt  # By each image's label, times that label's variance.
    for _ in range(min(count, int(is_open.sum()))):
        gains = np.where(is_open, lowered / (covariance.diagonal() + _NOISE), -1)
        picks.append(int(rows[best := gains.argmax()]))
        is_open[best] = False
        # The covariance loses the outer product of this with itself.
        told = covariance[best] / np.sqrt(covariance[best, best] + np.float32(_NOISE))
        lowered += told * (told * (np.square(told) @ doubt) - 2 * covariance.dot(told * doubt))
        covariance = linalg.blas.sger(-1, told, told, a=covariance.T, overwrite_a=True).T
    return picks


def _covariance(
    points: Points, rows: np.ndarray, labelled: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Among the rows, once the labelled ones are known."""
    if weights is None or not weights.any():  # A backbone's later layers know most of objects.
        weights = (np.arange(len(points.groups)) >= len(points.groups) // 2).astype(np.float32)
    shares, both = np.sqrt(weights / weights.sum()), np.append(labelled, rows).astype(int)
    joined = np.hstack([shares[n] * points.groups[n][both] for n in np.flatnonzero(shares)])
    prior, known = np.exp(joined @ joined.T - 1), len(labelled)
    if not known:
        return prior
    noisy = prior[:known, :known] + _NOISE * np.eye(known, dtype=np.float32)
    explained = linalg.solve_triangular(
        linalg.cholesky(noisy, lower=True), prior[:known, known:], lower=True
    )
    return prior[known:, known:] - explained.T @ explained
