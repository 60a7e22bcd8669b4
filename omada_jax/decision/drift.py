"""Whether a batch as a whole is unlike the held-out rows, by Kolmogorov and Smirnov's test."""

import math
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.grouped_rows import independent_share

_KEPT = 500
# For each of a batch's two tests. Together they stay well under one false warning in fifty.
_LEVEL = 0.002
# On very many rows, a test would otherwise find differences too small to matter.
_LEAST_GAP = 0.05
_FEWEST_ROWS = 10
# Rounding differs between runtimes, and must not part values that were equal.
_ROUNDING = 1e-5


class Usual(NamedTuple):
    """Evenly spaced order statistics of some figure, and the independent rows behind them."""

    quantiles: list[float]
    rows: int

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray | None = None) -> "Usual":
        """`groups` are those of these rows, or of a sample of them."""
        rows = math.ceil(len(values) * independent_share(groups))
        kept = min(_KEPT, rows)
        places = ((np.arange(kept) + 0.5) * len(values) / max(kept, 1)).astype(int)
        return cls(np.sort(values)[places].round(8).tolist(), rows)

    def movement(self, values: np.ndarray, groups: np.ndarray | None = None) -> int:
        """-1 if `values` lie lower than chance explains, 1 if higher, and 0 otherwise."""
        rows = len(values) * independent_share(groups)
        if min(self.rows, rows) < _FEWEST_ROWS:
            return 0
        usual, found = np.array(self.quantiles), np.sort(values)
        by_chance = math.sqrt(-math.log(_LEVEL) / 2 * (1 / self.rows + 1 / rows))
        for direction, low, high in ((-1, found, usual), (1, usual, found)):
            below = np.searchsorted(high, low + _ROUNDING, "right") / len(high)
            if (np.arange(1, len(low) + 1) / len(low) - below).max() > max(by_chance, _LEAST_GAP):
                return direction
        return 0


def shift_warning(
    what: str,
    figures: dict[str, tuple[Usual, np.ndarray]],
    either_way: bool,
    groups: np.ndarray | None = None,
) -> str | None:
    """`figures` are by adjective. Unless `either_way`, only a fall counts."""
    for adjective, (usual, values) in figures.items():
        direction = usual.movement(values, groups)
        if direction < 0 or (direction and either_way):
            return (
                f"Distribution shift: {what} are {'less' if direction < 0 else 'more'} {adjective} "
                f"than the held-out ones (median {np.median(values):.4g} against "
                f"{np.median(usual.quantiles):.4g}), so no promise holds for them. Label some "
                "like them, and run `omada calibrate` on those."
            )
    return None
