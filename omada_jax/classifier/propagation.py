"""What unlabelled images add to the kernel head.

A head guesses their classes, each guess is averaged with those of the image's nearest neighbours,
and a kernel ridge regression is fitted to the labels and the guesses together. Labels then reach
the parts of a class that lie far from any labelled image, but close to one another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

# With more labels than this there is little left to gain, and more guesses only cost time.
MOST_LABELLED, MOST_UNLABELLED = 2000, 2000
_NEIGHBOURS, _NEIGHBOURS_SHARE, _ROUNDS = 10, 0.5, 10
# A guess is trusted less than a label.
_RIDGE_OF_LABELS, _RIDGE_OF_GUESSES = 0.05, 0.3
_FOLDS = 20


class Spread(NamedTuple):
    """`unseen` are each labelled image's scores when no guess has seen it or its label."""

    coefficients: np.ndarray  # [labelled and then unlabelled images, classes]
    unseen: np.ndarray


def spread(
    points: Sequence[np.ndarray], weights: np.ndarray, shares: np.ndarray, groups: np.ndarray
) -> Spread:
    """`points` are each kernel's unit features, the labelled images first.

    `weights` turn the kernels' scores into logits, and `shares` are the labels [images, classes].
    The images of one of the `groups` are held out together.
    """
    (labelled, classes), scale = shares.shape, np.float32(weights.sum())
    cosines, kernel = (np.zeros((len(points[0]),) * 2, np.float32) for _ in range(2))
    for own, weight in zip(points, weights.astype(np.float32) / scale, strict=True):
        if weight:
            cosines += weight * (each := own @ own.T)
            kernel += weight * np.exp(each - 1)
    links = _links(cosines)
    ridges = np.where(np.arange(len(kernel)) < labelled, _RIDGE_OF_LABELS, _RIDGE_OF_GUESSES)
    ridged = kernel + np.diag(ridges.astype(np.float32))
    of_labelled, of_all = linalg.inv(ridged[:labelled, :labelled]), linalg.inv(ridged)
    uniform = np.float32(1 / classes)
    first = of_labelled @ (shares - uniform)

    def targets_without(out: np.ndarray) -> np.ndarray:
        own = first - of_labelled[:, out] @ np.linalg.solve(of_labelled[out][:, out], first[out])
        start = np.vstack([shares, special.softmax(scale * kernel[labelled:, :labelled] @ own, 1)])
        is_there = np.ones(len(start), np.float32)
        is_there[out] = 0
        among = (links @ sparse.diags_array(is_there))[labelled:]
        totals, guesses = among.sum(axis=1)[:, None], start.copy()
        trust = np.float32(_NEIGHBOURS_SHARE) * (totals > 0)
        for _ in range(_ROUNDS):
            around = among @ guesses / np.maximum(totals, 1e-12)
            guesses[labelled:] = trust * around + (1 - trust) * start[labelled:]
        return guesses - uniform

    unseen = np.zeros_like(shares)
    for fold in np.unique(folds := groups % _FOLDS):
        targets = targets_without(out := np.flatnonzero(folds == fold))
        unseen[out] = targets[out] - np.linalg.solve(of_all[out][:, out], of_all[out] @ targets)
    return Spread(of_all @ targets_without(np.zeros(0, int)), unseen)


def _links(cosines: np.ndarray) -> sparse.csr_array:
    """Between each image and its nearest neighbours, both ways, stronger for the closer ones."""
    np.fill_diagonal(cosines, -1)
    count = min(_NEIGHBOURS, len(cosines) - 1)
    others = np.argpartition(-cosines, count - 1, axis=1)[:, :count].ravel()
    rows = np.repeat(np.arange(len(cosines)), count)
    links = sparse.csr_array((cosines[rows, others].clip(0) ** 3, (rows, others)), cosines.shape)
    return links + links.T
