"""Finds pairs of images that may be shots of one object, and says how well each pair agrees.

A sketch of each image's edges, which small moves barely change, proposes some dozens of others.
Thumbnails under many views pick the best few of those, and only these are aligned in full.
"""

import itertools
from collections.abc import Callable

import joblib
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from omada_jax.data import cache
from omada_jax.data.images.lazy import Pixels
from omada_jax.data.quality import alignment
from omada_jax.data.quality.alignment import TURNS, blurred, detail, gaussians, turned, unit
from omada_jax.data.quality.copies import connected
from omada_jax.data.quality.neighbours import Cells

_SIDE, _SKETCHED_SIDE, _THUMBNAIL = 96, 48, 24
# A view of a thumbnail is so many points a side, over this share of it.
_POINTS, _WINDOW = 10, 0.7
_ANGLES, _SHIFTS = (0, -0.14, 0.14), (0, -0.05, 0.05, -0.1, 0.1)
_ZOOMS = ((1, 1), (0.85, 0.85), (1.18, 1.18), (1, 0.78), (0.78, 1))
_VIEWS = np.array(
    [
        [
            [np.cos(angle) * tall, -np.sin(angle) * wide, down],
            [np.sin(angle) * tall, np.cos(angle) * wide, across],
        ]
        for angle, (tall, wide), down, across in itertools.product(
            _ANGLES, _ZOOMS, _SHIFTS, _SHIFTS
        )
    ],
    np.float32,
)
# For each image: the proposals without a turn and with each turn, and how many are aligned.
_UPRIGHT, _TURNED, _ALIGNED = 24, 6, 8
_PROBES, _AT_ONCE, _MOST_THREADS = 4, 64, 4
_MORE_ROUNDS, _ONE_SCENE = 3, 0.6
_UNDONE = np.array([0, 3, 2, 1, 4, 5, 6, 7])


def scored_pairs(images: Pixels, rows: np.ndarray, cache_dir: str = "") -> np.ndarray:
    """[pairs, 3]: two of those `rows`, and their `alignment.agreement` if it is above zero."""
    greys = cache.allocate((len(rows), _SIDE, _SIDE), cache_dir)
    for number, row in enumerate(rows):
        picture = alignment.as_picture(images[row]).convert("L")
        greys[number] = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    pairs, searched = _among(greys), np.arange(len(rows))
    # The frames of a still scene fill one another's shortlists. So one of each is searched again.
    for _ in range(_MORE_ROUNDS):
        scenes = connected(len(rows), pairs[pairs[:, 2] > _ONE_SCENE, :2].astype(np.int64))
        _, first, sizes = np.unique(scenes, return_index=True, return_counts=True)
        if not 1 < len(fewer := first[sizes > _ALIGNED // 2]) < len(searched):
            break
        searched = fewer
        pairs = np.concatenate([pairs, _renamed(_among(greys[searched]), searched)])
    return _renamed(pairs, rows)


def _renamed(pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows[pairs[:, :2].astype(np.int64)], pairs[:, 2]])


def _among(greys: np.ndarray) -> np.ndarray:
    def align(turn: int, part: np.ndarray) -> None:
        one, other = greys[first[part]], turned(greys[second[part]], turn)
        scores[part] = alignment.agreement(_floats(one), _floats(other), _VIEWS[views[part]])

    # The products are many and small. On a busy machine, BLAS's threads take ten times as long.
    with threadpool_limits(1, "blas"):
        first, second, turns, views = _shortlist(greys, *_proposals(greys))
        scores = np.zeros(len(first))
        joblib.Parallel(min(_MOST_THREADS, joblib.cpu_count()), require="sharedmem")(
            joblib.delayed(align)(turn, own[start : start + _AT_ONCE])
            for turn in range(TURNS)
            for own in [np.flatnonzero(turns == turn)]
            for start in range(0, len(own), _AT_ONCE)
        )
    return np.column_stack([first, second, scores])[scores > 0]


def _floats(greys: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(greys, np.float32)


def _of_each(describe: Callable[[np.ndarray], np.ndarray], greys: np.ndarray) -> np.ndarray:
    starts = range(0, len(greys), _AT_ONCE)
    return np.concatenate([describe(_floats(greys[s : s + _AT_ONCE])) for s in starts])


def _proposals(greys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[images, proposals] of other images or -1, and the turn that each column's images need."""
    sketches = _of_each(_sketches, greys)
    usual = sketches.mean(axis=0, keepdims=True)
    sketches -= np.mean([_turned_sketches(usual, turn) for turn in range(TURNS)], axis=0)
    cells, counts = Cells(unit(sketches), _PROBES), [_UPRIGHT] + [_TURNED] * (TURNS - 1)
    others = [
        cells.nearest(unit(_turned_sketches(sketches, turn)), count)[0]
        for turn, count in enumerate(counts)
    ]
    return np.hstack(others), np.repeat(_UNDONE, counts)


def _sketches(greys: np.ndarray) -> np.ndarray:
    """[images, 8, 4, 4]: how strong the edges of each direction are, in each part of the middle."""
    down, across = np.gradient(blurred(greys, 1.4, _SKETCHED_SIDE), axis=(1, 2))
    energy = down * down + across * across
    contrast = np.sqrt(blurred(energy, 8) + 0.05 * energy.mean(axis=(1, 2), keepdims=True) + 0.01)
    slopes = np.stack([across, (down + across) * 0.5**0.5, down, (down - across) * 0.5**0.5], 1)
    slopes /= contrast[:, None]
    pool = gaussians(_SKETCHED_SIDE, _SKETCHED_SIDE / 2 + 9 * (np.arange(4) - 1.5), 4.5)
    return np.sqrt(pool @ np.maximum(np.hstack([slopes, -slopes]), 0) @ pool.T)


def _turned_sketches(sketches: np.ndarray, turn: int) -> np.ndarray:
    """The sketches that the turned images would have. The directions turn with the parts."""
    directions = np.arange(8) + 2 * turn
    return turned(sketches, turn)[:, (2 - directions if turn >= 4 else directions) % 8]


def _shortlist(greys: np.ndarray, others: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """[4, pairs]: an image, another, the turn of the other, and the best of the `_VIEWS`."""
    thumbnails = _of_each(lambda part: detail(part, _THUMBNAIL, 0.5, 2.5), greys)
    count, viewing = len(greys), _viewing()
    plain = viewing[:, : _POINTS**2]
    targets = np.stack(
        [unit(turned(thumbnails, t).reshape(count, -1) @ plain) for t in range(TURNS)]
    )
    scores, views = np.zeros(others.shape, np.float32), np.zeros_like(others)
    for part in (slice(start, start + _AT_ONCE) for start in range(0, count, _AT_ONCE)):
        seen = (thumbnails[part].reshape(-1, _THUMBNAIL**2) @ viewing).reshape(
            -1, len(_VIEWS), _POINTS**2
        )
        lengths = np.sqrt(np.einsum("nvp,nvp->nv", seen, seen))[:, None] + 1e-6
        correlations = targets[turns, others[part]] @ seen.mT / lengths
        scores[part], views[part] = correlations.max(axis=2), correlations.argmax(axis=2)
    is_other = (others >= 0) & (others != np.arange(count)[:, None])
    best = np.argsort(np.where(is_other, -scores, 2), axis=1, kind="stable")[:, :_ALIGNED].ravel()
    first = np.repeat(np.arange(count), _ALIGNED)
    order = np.argsort(-scores[first, best], kind="stable")
    first, best = (each[order][is_other[first, best][order]] for each in (first, best))
    second, turn = others[first, best], turns[best]
    # A pair that both of its images propose is aligned once, from the better start.
    same = [*np.sort([first, second], axis=0), np.where(first < second, turn, _UNDONE[turn])]
    once = np.unique(same, axis=1, return_index=True)[1]
    return np.stack([first, second, turn, views[first, best]])[:, once]


def _viewing() -> np.ndarray:
    """The matrix that takes a flat thumbnail to all its views, each without its mean."""
    at = (_VIEWS @ alignment.places(_POINTS, _WINDOW) + 0.5) * _THUMBNAIL
    down, across = (gaussians(_THUMBNAIL, at[:, axis].ravel(), 0.7) for axis in (0, 1))
    weights = (down[:, :, None] * across[:, None]).reshape(len(_VIEWS), _POINTS**2, -1)
    weights -= weights.mean(axis=1, keepdims=True)
    return weights.reshape(-1, _THUMBNAIL**2).T
