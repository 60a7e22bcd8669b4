"""Lays one grey picture over another, and measures how well their detail agrees.

Pictures are float32 [count, side, side]. A view is [2, 3]: it takes a place (down, across, 1) in
the second picture to the same place in the first, both from the middle and as shares of the side.
"""

import functools

import numpy as np
from PIL import Image
from scipy import fft

TURNS = 8
# The middle of a picture, as a share of its side, which a slightly moved shot still holds.
_WINDOW = 0.8
# For each round of fitting: the side, the two blurs between which detail lies, and the steps.
_COARSE, _FINE = (32, 0.7, 2.5, 4), (64, 0.6, 2.0, 3)
# Pairs that correlate less than this after a round are given up.
_PROMISING = 0.5
# In cycles a pixel. Slower waves are lighting, and faster ones are noise.
_BAND = (0.06, 0.4)
_COMPARED_SIDE, _FINE_AT_ONCE = 52, 16


def as_picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def turned(pictures: np.ndarray, turn: int) -> np.ndarray:
    """The last two axes under one of the `TURNS`: quarter turns, and from 4 on mirrored too."""
    return np.rot90(pictures.mT if turn >= 4 else pictures, turn, (-2, -1))


def gaussians(side: int, centres: np.ndarray, width: float) -> np.ndarray:
    """[centres, side] of weights, with which a matrix product samples along one axis."""
    away = (np.arange(side) + 0.5 - centres[:, None]) / width
    weights = np.exp(-0.5 * np.minimum(away * away, 50))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@functools.cache
def _blurring(side: int, width: float, to: int) -> np.ndarray:
    return gaussians(side, (np.arange(to) + 0.5) * side / to, width)


def blurred(pictures: np.ndarray, width: float, to: int = 0) -> np.ndarray:
    """Blurred by `width` pixels, and resized to a side of `to`."""
    weights = _blurring(pictures.shape[-1], width, to or pictures.shape[-1])
    return weights @ pictures @ weights.T


def detail(
    pictures: np.ndarray, side: int, fine: float, coarse: float, reach: float = 4, flat: float = 0.3
) -> np.ndarray:
    """What lies between two blurs, at even contrast, so that exposure and lighting drop out.

    Contrast is evened over `reach` pixels, except where it is below the share `flat` of the usual.
    """
    scale = pictures.shape[-1] / side
    band = blurred(pictures, fine * scale, side) - blurred(pictures, coarse * scale, side)
    energy = band * band
    least = flat**2 * energy.mean(axis=(1, 2), keepdims=True) + 1e-3
    return band / np.sqrt(blurred(energy, reach) + least)


def unit(values: np.ndarray) -> np.ndarray:
    """Each one flat, without its mean and at unit length."""
    flat = values.reshape(len(values), -1)
    flat = flat - flat.mean(axis=1, keepdims=True)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6)


def places(points: int, share: float) -> np.ndarray:
    """[3, points²]: a square grid over that share of the side, for a view to multiply."""
    down, across = share * ((np.indices((points, points)).reshape(2, -1) + 0.5) / points - 0.5)
    return np.stack([down, across, np.ones_like(down)]).astype(np.float32)


def agreement(first: np.ndarray, second: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Near 1 for two shots of one object, and near 0 for unrelated pictures. `views` are rough."""
    scores = np.zeros(len(first), np.float32)
    views, correlations = _fitted(first, second, views, *_COARSE)
    promising = np.flatnonzero(correlations > _PROMISING)
    for start in range(0, len(promising), _FINE_AT_ONCE):
        rows = promising[start : start + _FINE_AT_ONCE]
        fitted, correlations = _fitted(first[rows], second[rows], views[rows], *_FINE)
        if (close := correlations > _PROMISING).any():
            rows, grid = rows[close], _middle(second)[1]
            target = _middle(second[rows])[0]
            seen = _sampled(first[rows], fitted[close] @ grid).reshape(target.shape)
            scores[rows] = _phase_correlation(seen, target)
    return scores


def _middle(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The window's pixels, and their places."""
    side = pictures.shape[-1]
    edge = round(side * (1 - _WINDOW) / 2)
    return pictures[:, edge:-edge, edge:-edge], places(side - 2 * edge, 1 - 2 * edge / side)


def _fitted(
    first: np.ndarray,
    second: np.ndarray,
    views: np.ndarray,
    side: int,
    fine: float,
    coarse: float,
    steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Better views by Lucas and Kanade's method, and the correlations of the detail under them."""
    first, second = detail(first, side, fine, coarse), detail(second, side, fine, coarse)
    target, grid = _middle(second)
    slopes = (_middle(slope)[0] for slope in np.gradient(side * second, axis=(1, 2)))
    jacobian = np.concatenate([slope.reshape(len(first), 1, -1) * grid for slope in slopes], axis=1)
    target = target.reshape(len(first), -1)
    size, target = np.linalg.norm(target, axis=1, keepdims=True), unit(target)
    normal = (jacobian @ jacobian.mT).astype(np.float64) + 10 * np.eye(6)
    solver = np.linalg.inv(normal).astype(np.float32)
    for step in range(steps + 1):
        seen = unit(_sampled(first, views @ grid))
        correlations = np.einsum("np,np->n", seen, target)
        if step < steps:
            # Dividing by the correlation lengthens the steps while the pictures are far apart.
            errors = size * (target - seen / np.clip(correlations, 0.5, 1)[:, None])
            change = (solver @ (jacobian @ errors[..., None])).reshape(-1, 2, 3)
            views = views + views[:, :, :2] @ change
    return views, correlations


def _sampled(pictures: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Bilinear values at [count, 2, points]. Past an edge, the edge is repeated."""
    count, side = pictures.shape[:2]
    at = np.clip((at + 0.5) * side - 0.5, 0, side - 1.001)
    whole = at.astype(np.int32)
    down, across = (at - whole.astype(np.float32)).swapaxes(0, 1)
    corner = (np.arange(count)[:, None] * side + whole[:, 0]) * side + whole[:, 1]
    a, b, c, d = (pictures.take(corner + step) for step in (0, 1, side, side + 1))
    a += (b - a) * across
    return a + (c + (d - c) * across - a) * down


def _phase_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Every region and every wave counts the same, however faint it is.

    A plain correlation is carried by a few strong edges, which all objects of one make share.
    """
    side = _COMPARED_SIDE
    taper = np.sqrt(np.hanning(side + 2)[1:-1]).astype(np.float32)
    one, other = (
        fft.rfft2(detail(pictures, side, 0.55, 1.37, reach=2, flat=0.03) * taper * taper[:, None])
        for pictures in (first, second)
    )
    waves = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side))
    cross = (one * other.conj())[:, (waves > _BAND[0]) & (waves < _BAND[1])]
    return (cross.real / (np.abs(cross) + 1e-2)).mean(axis=1)
