"""Whether held-out accuracy rests on near neighbours, which may show the same object or scene.

Pixels cannot match an object that was seen from another side, and features cannot tell it from a
similar one. So no single pair is trusted. Neighbours are held out together on trial, and if far
more predictions then fail, the set is taken to repeat its objects.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from omada_jax.classifier import kernel
from omada_jax.data.quality.copies import connected
from omada_jax.data.quality.neighbours import Cells

# An image is linked to its nearest, and to those with which it is among each other's nearest few.
_NEAREST, _PROBES = 5, 4
# A group's most points, and its most of a class: on trial, and once the suspicion is raised. A
# scene that is cut in two would still vouch for itself.
_LARGEST, _ON_TRIAL, _ONCE_RAISED = 32, 1 / 3, 1 / 2
_FEWEST_OBJECTS, _LANDMARKS, _RIDGE, _ROWS_AT_ONCE = 40, 2048, 0.1, 2048
# Distinct objects lose accuracy too without their neighbours. So errors must grow by this factor,
# and beyond that by this share of the objects and by this many of them.
_FACTOR, _MORE_SHARE, _MORE_OBJECTS = 2, 0.02, 10


class Suspicion(NamedTuple):
    """The outcome of the trial. Both accuracies are those of a simple head, over the objects.

    Attributes:
      groups: Numbers that neighbours share, for each image.
      with_neighbours: The accuracy when groups of the trial's sizes and classes are random.
      without_neighbours: The accuracy when the trial's groups are held out together.
    """

    groups: np.ndarray
    with_neighbours: float
    without_neighbours: float
    is_raised: bool

    def figures(self) -> dict[str, float | bool]:
        return {
            "suspected": self.is_raised,
            "accuracy_with_neighbours": self.with_neighbours,
            "accuracy_without_neighbours": self.without_neighbours,
        }

    def warning(self) -> str:
        return (
            "Many images seem to show the same objects or scenes: a simple head is right on "
            f"{self.with_neighbours:.0%} of held-out images, but on {self.without_neighbours:.0%} "
            "once their closest look-alikes are held out with them. To be safe for new objects, "
            "the expected accuracy and the promises hold look-alikes out together. Test figures "
            "are too good if the test images repeat those objects. If you know which images "
            "belong together, set data.group_folders, data.group_pattern or data.group_column "
            "(see docs/groups.md). If new images will show these same objects, set "
            "data.find_shots=false."
        )


def examine(
    standardised: Callable[[slice], np.ndarray], labels: np.ndarray, objects: np.ndarray
) -> Suspicion | None:
    """`standardised` gives some rows' features. Rows that share one of `objects` are one point."""
    _, first, of_row = np.unique(objects, return_index=True, return_inverse=True)
    if len(first) < _FEWEST_OBJECTS:
        return None
    points, labels = _means(standardised, of_row), labels[first]
    links = _links(points)
    groups = _neighbourhoods(links, labels, _ON_TRIAL)
    # Holding out any part of a small class costs accuracy, so the comparison pays that too.
    shuffled, draws = np.empty_like(groups), np.random.default_rng(0).random(len(labels))
    shuffled[np.argsort(labels, kind="stable")] = groups[np.lexsort((draws, labels))]
    usual, apart = (_errors(points, labels, each) for each in (shuffled, groups))
    is_raised = apart >= _FACTOR * usual + max(_MORE_SHARE * len(labels), _MORE_OBJECTS)
    groups = _neighbourhoods(links, labels, _ONCE_RAISED) if is_raised else groups
    return Suspicion(groups[of_row], 1 - usual / len(labels), 1 - apart / len(labels), is_raised)


def _means(standardised: Callable[[slice], np.ndarray], of_row: np.ndarray) -> np.ndarray:
    points = np.zeros((of_row.max() + 1, standardised(slice(1)).shape[1]), np.float32)
    for start in range(0, len(of_row), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        own, places = np.unique(of_row[part], return_inverse=True)
        adding = sparse.csr_array((np.ones(len(places), np.float32), (places, range(len(places)))))
        points[own] += adding @ standardised(part)
    points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None] + 1e-12
    return points


def _links(points: np.ndarray) -> np.ndarray:
    """[links, 2], the closest first. Links within classes alone would bias the trial."""
    others, gaps = Cells(points, _PROBES).nearest(points, _NEAREST)
    rows = np.arange(len(points))
    is_mutual = (others[others] == rows[:, None, None]).any(axis=2)
    first, place = np.nonzero((is_mutual | (np.arange(_NEAREST) == 0)) & (others >= 0))
    links = np.column_stack([first, others[first, place]])
    return links[np.argsort(gaps[first, place], kind="stable")]


def _neighbourhoods(links: np.ndarray, labels: np.ndarray, share_of_class: float) -> np.ndarray:
    """Each link joins two groups, unless that would make one too large."""
    rows = np.arange(len(labels))
    most = np.minimum(_LARGEST, share_of_class * np.bincount(labels)[labels])
    group, members = rows.copy(), {row: [row] for row in rows.tolist()}
    for link in links:
        one, other = group[link]
        if one != other and len(members[one]) + len(members[other]) <= most[link].min():
            group[members[other]] = one
            members[one] += members.pop(other)
    return connected(len(rows), np.column_stack([rows, group]))


def _errors(points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> int:
    """Of one kernel ridge regression on all the features, with each group left out."""
    classes = int(labels.max()) + 1
    given = (np.eye(classes, dtype=np.float32)[labels] - np.float32(1 / classes), _RIDGE, groups)
    if len(points) <= _LANDMARKS:
        _, scores = kernel.exact(points, *given)
    else:
        landmarks = np.random.default_rng(0).permutation(len(points))[:_LANDMARKS]
        rows = np.arange(len(points))
        _, scores = kernel.with_landmarks(points.__getitem__, rows, points[landmarks], *given)
    return int(np.count_nonzero(scores.argmax(axis=1) != labels))
