"""Grids of images as PNG files. They take milliseconds, so training can draw them often."""

import io

import numpy as np
from PIL import Image

_SIDE, _GAP, _BAR = 64, 3, 8
# The source class, all other classes, and the target class.
_BAR_COLOURS = np.array([[0, 158, 115], [209, 213, 219], [204, 121, 167]], np.uint8)


def sheet(rows: np.ndarray, shares: np.ndarray | None = None) -> bytes:
    """`rows` is uint8 [rows, columns, height, width, channels].

    `shares` [rows, columns, 2] puts a bar under each image, with its label's shares of a source
    class on the left and of a target class on the right.
    """
    zoom = max(1, round(_SIDE / max(rows.shape[2:4])))
    tiles = np.broadcast_to(rows, (*rows.shape[:4], 3)).repeat(zoom, 2).repeat(zoom, 3)
    if shares is not None:
        along = (np.arange(tiles.shape[3]) + 0.5) / tiles.shape[3]
        part = (along > shares[..., :1]).astype(int) + (along > 1 - shares[..., 1:])
        tiles = np.concatenate([tiles, _BAR_COLOURS[part][:, :, None].repeat(_BAR, 2)], axis=2)
    tiles = np.pad(tiles, [(0, 0), (0, 0), (0, _GAP), (0, _GAP), (0, 0)], constant_values=255)
    count, columns, height, width, _ = tiles.shape
    picture = tiles.swapaxes(1, 2).reshape(count * height, columns * width, 3)
    Image.fromarray(picture[:-_GAP, :-_GAP]).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
