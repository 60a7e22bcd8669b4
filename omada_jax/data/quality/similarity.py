"""Finds near copies: one picture that was resized, cropped, stretched, turned or saved again.

Thumbnails propose pairs, each image being compared only with those in nearby cells. A pair is then
aligned. It counts if its shading is the same, and its detail agrees far better than its usual
neighbours explain. Those rivals keep apart the pictures of a set in which everything looks alike.
"""

import functools
import itertools

import numpy as np
from PIL import Image

from omada_jax.data.images.lazy import Pixels
from omada_jax.data.quality.alignment import as_picture, turned
from omada_jax.data.quality.neighbours import Cells

# Smaller images that differ at all may well be different things.
LEAST_SIDE = 16
_THUMBNAIL, _DESCRIPTOR, _DETAIL = 24, 8, 64
# The middle of an image, as a share of its side, which a slight crop still holds.
_WINDOW = 0.76
# A view is a zoom down and across, a shift down and across, and one of eight turns and mirrorings.
_View = tuple[float, float, float, float, int]
_WHOLE = (1.0, 1.0, 0.0, 0.0, 0)
_CROPS = [
    (zoom, zoom, down * reach, across * reach, 0)
    for zoom, reach in ((0.93, 0.03), (0.85, 0.05))
    for down, across in itertools.product((0, -1, 1), repeat=2)
]
# A photo of 4:3, 3:2 or 16:9 that was cropped to a square is such a view of one that was stretched.
_STRETCHES = [
    view
    for zoom in (3 / 4, 2 / 3, 9 / 16)
    for view in ((1.0, zoom, 0.0, 0.0, 0), (zoom, 1.0, 0.0, 0.0, 0))
]
_TURNS = [(1.0, 1.0, 0.0, 0.0, turn) for turn in range(1, 8)]
_PAIRS_AT_ONCE = 128
# Rivals come after the nearest few, which may be further copies.
_NEAREST, _MOST_PASSED_OVER, _RIVALS = 4, 8, 5
# The most that a pair may leave unexplained, in all and as a share of what the rivals leave.
_ROUGH, _ROUGH_TO_RIVAL, _FINE, _FINE_TO_RIVALS = 0.2, 0.5, 0.08, 0.15
# In grey levels: between mean tints, between the aligned pair's shading, and within an image.
_COLOUR_GAP, _SHADING_GAP, _LEAST_CONTRAST = 20, 1.2, 0.2
_ALL_BUT_EQUAL, _ALIGNMENT_STEPS = 0.001, 5


def near_pairs(
    images: Pixels, rows: np.ndarray, probes: int = 2, crops_only: bool = False
) -> np.ndarray:
    """[pairs, 2] among those `rows`. More `probes` search more cells of a large set.

    `crops_only` is the search of release 0.3.0, on which the splits of its runs depend.
    """
    if len(rows) < 4 or min(images.shape[1:3]) < LEAST_SIDE:
        return np.zeros((0, 2), np.int64)
    thumbnails = np.empty((len(rows), _THUMBNAIL, _THUMBNAIL), np.uint8)
    colours = np.empty((len(rows), 3))
    for number, row in enumerate(rows):
        small = as_picture(images[row]).resize((_THUMBNAIL,) * 2, Image.Resampling.BOX)
        thumbnails[number] = np.asarray(small.convert("L"))
        colours[number] = small.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
    views = _CROPS if crops_only else [*_CROPS, *_STRETCHES, *_TURNS]
    first, second, view, rivals = _proposals(thumbnails, probes, views)
    tints = colours - np.mean(colours, axis=1, keepdims=True)
    alike = np.abs(tints[first] - tints[second]).max(axis=1) <= _COLOUR_GAP
    cases, view = rows[np.column_stack([first, second, rivals])][alike], view[alike]
    found = [np.zeros((0, 2), np.int64)]
    for start in range(0, len(cases), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        found.append(cases[part][_are_copies(images, cases[part], view[part]), :2])
    return np.unique(np.sort(np.concatenate(found)), axis=0)


def _proposals(thumbnails: np.ndarray, probes: int, views: list[_View]) -> tuple[np.ndarray, ...]:
    """For each pair: an image, one that may be a view of it, that view, and its rivals."""
    count, whole = len(thumbnails), _descriptors(thumbnails, _WHOLE)
    cells, passed = Cells(whole, probes), int(np.clip(count // 12, 1, _MOST_PASSED_OVER))
    others, gaps = cells.nearest(whole, max(min(passed + _RIVALS, count - 1), _NEAREST))
    rivals = others[:, passed : min(passed + _RIVALS, count - 1)]
    usual = np.where(rivals.min(axis=1) >= 0, gaps[:, passed + rivals.shape[1] - 1], 0)
    found = [(others[:, place], gaps[:, place], _WHOLE) for place in range(_NEAREST)]
    for view in views:
        other, gap = cells.nearest(_descriptors(thumbnails, view), 1)
        found.append((other[:, 0], gap[:, 0], view))
    second, gap, tried = map(np.array, zip(*found, strict=True))
    which, first = np.nonzero(gap < np.minimum(_ROUGH, _ROUGH_TO_RIVAL * usual))
    order = np.argsort(gap[which, first], kind="stable")
    which, first = which[order], first[order]
    pair = np.array([count, 1]) @ np.sort([first, second[which, first]], axis=0)
    # A symmetric picture may fit a turn better than its true crop, so the best crop is tried too.
    crops = np.flatnonzero(which < _NEAREST + len(_CROPS))
    best = np.union1d(
        np.unique(pair, return_index=True)[1], crops[np.unique(pair[crops], return_index=True)[1]]
    )
    which, first = which[best], first[best]
    return first, second[which, first], tried[which], rivals[second[which, first]]


def _descriptors(thumbnails: np.ndarray, view: _View) -> np.ndarray:
    rows, columns = (
        _sampling(_THUMBNAIL, _DESCRIPTOR, np.array([zoom]), np.array([shift]), blur=1.3)[0][0]
        for zoom, shift in zip(view[:2], view[2:4], strict=True)
    )
    order = turned(np.arange(_DESCRIPTOR**2).reshape(_DESCRIPTOR, -1), view[4]).ravel()
    both = np.kron(rows, columns)[order].T
    parts = np.array_split(thumbnails.reshape(len(thumbnails), -1), -(-len(thumbnails) // 8192))
    return _unit(np.concatenate([part.astype(np.float32) @ both for part in parts]))


def _unit(values: np.ndarray) -> np.ndarray:
    """Flat, without the mean and at unit length. Where nothing varies, it is zero."""
    flat = values.reshape(len(values), -1)
    flat = flat - flat.mean(axis=1, keepdims=True)
    contrast = flat.std(axis=1, keepdims=True)
    return flat * (contrast > _LEAST_CONTRAST) / (contrast * flat.shape[1] ** 0.5 + 1e-9)


def _are_copies(images: Pixels, cases: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Each case is an image, one that may be a view of it, and the rivals of that one."""
    side = min(_DETAIL, *images.shape[1:3])

    @functools.cache
    def grey(row: int) -> np.ndarray:
        picture = as_picture(images[row]).convert("L")
        return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR), np.float32)

    def stacked(rows: np.ndarray) -> np.ndarray:
        return np.stack([grey(row) for row in rows.tolist()])

    first = np.stack(list(map(turned, stacked(cases[:, 0]), views[:, 4].astype(int))))
    seen, target, shading = _aligned(first, stacked(cases[:, 1]), views)
    left = 1 - np.einsum("np,np->n", seen, target)
    # Heavy compression moves the shading, which is forgiven where the detail is all but equal.
    is_shaded_alike = shading < _SHADING_GAP * np.where(left < _ALL_BUT_EQUAL, 2.5, 1)
    if (close := (left < _FINE) & is_shaded_alike).any():
        second, whole = stacked(cases[close, 1]), np.tile(_WHOLE, (close.sum(), 1))
        rivals = np.stack([_aligned(stacked(r), second, whole)[0] for r in cases[close, 2:].T], 1)
        shared = (rivals @ target[close, :, None]).astype(np.float64)
        weights = np.linalg.solve(rivals @ rivals.mT + 1e-4 * np.eye(rivals.shape[1]), shared)
        explained = np.sqrt((weights * shared).sum(axis=(1, 2)))
        close[close] = left[close] < _FINE_TO_RIVALS * (1 - explained)
    return close


def _aligned(first: np.ndarray, second: np.ndarray, views: np.ndarray) -> list[np.ndarray]:
    """Each one's detail at unit length, and their gap in shading, once `first` is fitted."""
    side, points = first.shape[1], round(_WINDOW * first.shape[1])
    fit, grid = views[:, :4].astype(np.float32), _grid(points)
    least = np.minimum((0.7, 0.7, -0.15, -0.15), views[:, :4] - 0.1)
    plain = _sampling(side, points, np.ones(1), np.zeros(1), 1.0)[0][0]
    target = plain @ second @ plain.T
    for step in range(_ALIGNMENT_STEPS + 1):
        (rows, by_row), (columns, by_column) = (
            _sampling(side, points, fit[:, axis], fit[:, 2 + axis], fit[:, axis]) for axis in (0, 1)
        )
        seen = (half := rows @ first) @ columns.mT
        if step == _ALIGNMENT_STEPS:
            break
        down, across = by_row @ first @ columns.mT, half @ by_column.mT
        slopes = [down * grid[:, None], across * grid, down, across, seen, np.ones_like(seen)]
        jacobian = np.stack(slopes, axis=1).reshape(len(first), len(slopes), -1)
        normal = (jacobian @ jacobian.mT).astype(np.float64) + np.eye(len(slopes))
        change = np.linalg.solve(normal, jacobian @ (target - seen).reshape(len(first), -1, 1))
        fit = np.clip(fit + change[:, :4, 0], least, (1.2, 1.2, 0.15, 0.15))
    smooth = _sampling(points, points, np.array([1 / _WINDOW]), np.zeros(1), 2.5)[0][0]
    shading = np.sqrt(np.square(smooth @ (seen - target) @ smooth.T).mean(axis=(1, 2)))
    return [*(_unit(image - smooth @ image @ smooth.T) for image in (seen, target)), shading]


def _grid(points: int) -> np.ndarray:
    return (_WINDOW * ((np.arange(points) + 0.5) / points - 0.5)).astype(np.float32)


def _sampling(
    side: int, points: int, zoom: np.ndarray, shift: np.ndarray, blur: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian weights [views, points, side] along one axis, and their slopes in the shift."""
    centres = side * (0.5 + shift[:, None] + zoom[:, None] * _grid(points))
    width = np.reshape(blur, (-1, 1, 1)).astype(np.float32)
    away = (np.arange(side, dtype=np.float32) + 0.5 - centres[..., None].astype(np.float32)) / width
    weights = np.exp(-0.5 * np.minimum(away * away, 50))
    weights /= weights.sum(axis=2, keepdims=True)
    return weights, side / width * weights * (away - (weights * away).sum(axis=2, keepdims=True))
