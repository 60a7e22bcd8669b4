"""The held-out rows that a decision keeps, so that it can be fitted for another mix of classes."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from omada_jax.errors import UserError

# They take 6 bytes a score in the file, so at most 1.5 MB.
_MOST_ROWS, _MOST_SCORES = 10_000, 250_000
_KINDS = {"log_probs": "<f4", "labels": "<i2", "groups": "<i2", "familiarity": "<f4"}


class KeptRows(NamedTuple):
    """`log_probs` are from before the calibrator. `groups` are numbers."""

    log_probs: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    familiarity: np.ndarray | None = None

    def sample(self) -> "KeptRows":
        """If there are too many, the commonest classes lose rows, since any may become common."""
        rows, classes = self.log_probs.shape
        if rows <= (most := min(_MOST_ROWS, _MOST_SCORES // classes)):
            return self
        shuffled = np.random.default_rng(0).permutation(rows)
        by_class = shuffled[np.argsort(self.labels[shuffled], kind="stable")]
        ranks = np.arange(rows) - np.searchsorted(self.labels[by_class], self.labels[by_class])
        kept = np.sort(by_class[np.argsort(ranks, kind="stable")[:most]])
        return self._replace(**{k: v[kept] for k, v in self._asdict().items() if v is not None})

    def to_dict(self) -> dict[str, str]:
        """Each array's bytes, in Base64."""
        arrays = self._replace(groups=np.unique(self.groups, return_inverse=True)[1])._asdict()
        with np.errstate(over="ignore"):
            return {
                name: base64.b64encode(np.nan_to_num(array.astype(_KINDS[name])).tobytes()).decode()
                for name, array in arrays.items()
                if array is not None
            }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], classes: int) -> "KeptRows":
        try:
            arrays = {k: np.frombuffer(base64.b64decode(v), _KINDS[k]) for k, v in stored.items()}
            arrays = {k: v.astype(float if v.dtype.kind == "f" else int) for k, v in arrays.items()}
            arrays["log_probs"] = arrays["log_probs"].reshape(-1, classes)
            rows = cls(**arrays)
            is_whole = len({len(array) for array in arrays.values()}) == 1
            if not (is_whole and np.isin(rows.labels, range(classes)).all()):
                raise ValueError("they do not fit together")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"The decision's kept_rows are damaged ({error}). Copy it again, or fit it anew."
            ) from None
        return rows
