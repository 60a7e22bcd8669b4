"""Predictions for images that did not train the model, and which of them may support a promise."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from omada_jax.data import Dataset, Split
from omada_jax.data.quality.checks import image_hashes
from omada_jax.data.quality.copies import Copies, merged
from omada_jax.evaluation.predictions import Predictions


class LabelOrigin(enum.IntEnum):
    """How an image came to have its label."""

    RANDOM = 0  # A person labelled an image that is as typical as any other.
    CHOSEN = 1  # It was picked for being hard, so errors on such images are too frequent.
    SUGGESTED = 2  # A model gave the label, so errors on such images are too rare.


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    """All that decisions, audits and teachers know of a model. Each array has a value for each row.

    Attributes:
      ids: 64 bits that stand for the image, in this run and in any other.
      copies: Numbers that the copies of one image share.
      groups: A value that the images of one object share, if any are known.
      origins: Each label's `LabelOrigin`.
      leaked: Whether a copy of it, or an image of its group, trained the model that predicted it.
      cross_fitted: Whether these images did train the final model, and each prediction comes from
        another fit that left its image out.
    """

    predictions: Predictions
    ids: np.ndarray
    copies: np.ndarray
    groups: np.ndarray | None
    origins: np.ndarray
    leaked: np.ndarray
    cross_fitted: bool = False

    @classmethod
    def of(
        cls,
        logits: np.ndarray,
        splits: Sequence[Split],
        copies: np.ndarray | None = None,
        cross_fitted: bool = False,
    ) -> "HeldOut":
        """From logits for the images of these splits, one split after the other."""
        ids = np.concatenate([ids_of(split) for split in splits])
        labels, soft_labels, groups, own_copies = (
            joined(splits, field) for field in ("labels", "soft_labels", "groups", "copies")
        )
        copies = next(each for each in (copies, own_copies, ids) if each is not None)
        predictions = Predictions(logits, labels, soft_labels=soft_labels)
        origins = np.full(len(ids), LabelOrigin.RANDOM)
        return cls(
            predictions, ids, copies, groups, origins, np.zeros(len(ids), bool), cross_fitted
        )

    @classmethod
    def calibrating(cls, logits: np.ndarray, dataset: Dataset, copies: Copies) -> "HeldOut":
        """From logits for the validation images, or cross-fitted ones with training's first."""
        train, validation = copies.groups["train"], copies.groups["validation"]
        if logits.shape[-2] > len(validation):
            both = np.concatenate([train, validation])
            return cls.of(logits, [dataset.train, dataset.validation], both, cross_fitted=True)
        held_out = cls.of(logits, [dataset.validation], validation)
        leaked = np.isin(validation, train)
        if held_out.groups is not None and dataset.train.groups is not None:
            leaked |= np.isin(held_out.groups, dataset.train.groups)
        return dataclasses.replace(held_out, leaked=leaked)

    @property
    def rows_for_promises(self) -> np.ndarray:
        """A bound needs independent draws of typical images, so copies count once."""
        typical = np.flatnonzero((self.origins == LabelOrigin.RANDOM) & ~self.leaked)
        return typical[np.sort(np.unique(self.copies[typical], return_index=True)[1])]

    @property
    def groups_for_promises(self) -> np.ndarray:
        """A number for each of `rows_for_promises`. A bound counts the rows of one number once."""
        together = self.copies if self.groups is None else merged(self.copies, self.groups)
        return together[self.rows_for_promises]

    @property
    def class_shares(self) -> np.ndarray:
        """The mix of classes that a promise from these rows is about."""
        labels = self.predictions.drawn_labels()[self.rows_for_promises]
        return np.bincount(labels, minlength=self.predictions.classes) / max(len(labels), 1)

    def summary(self) -> dict[str, object]:
        """The `held_out` section of a run's metrics."""
        rows = self.rows_for_promises
        right = self.predictions.pooled().argmax(axis=1) == self.predictions.drawn_labels()
        accuracy = float(right[rows].mean()) if len(rows) else None
        summary = {"n": len(rows), "accuracy": accuracy, "class_shares": self.class_shares.tolist()}
        groups = len(np.unique(self.groups_for_promises))
        return summary | ({"groups": groups} if groups < len(rows) else {})


def ids_of(split: Split) -> np.ndarray:
    """A split that was put together by hand has none, and goes by its pixels."""
    return image_hashes(split.images) if split.ids is None else split.ids


def joined(splits: Sequence[Split], field: str) -> np.ndarray | None:
    """One field of several splits, if they all have it."""
    parts = [getattr(split, field) for split in splits]
    return None if any(part is None for part in parts) else np.concatenate(parts)
