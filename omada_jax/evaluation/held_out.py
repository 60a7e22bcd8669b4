"""Predictions for images that did not train the model, and which of them may support a promise."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from omada_jax.data import Dataset, Split
from omada_jax.data.dataset import joined
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.quality.checks import image_hashes
from omada_jax.data.quality.copies import Copies, merged
from omada_jax.data.quality.shots import groups_of
from omada_jax.evaluation.grouped_rows import count_groups, group_numbers
from omada_jax.evaluation.predictions import Predictions

_FEW_MISTAKES = 10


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
      relabelled: The rows that have their source's label again, in place of a corrected one.
      excluded: Further rows, for images that were kept from training because a model doubted their
        labels. Their groups are numbered as `objects` are.
    """

    predictions: Predictions
    ids: np.ndarray
    copies: np.ndarray
    groups: np.ndarray | None
    origins: np.ndarray
    leaked: np.ndarray
    cross_fitted: bool = False
    relabelled: Sequence[int] = ()
    excluded: Predictions | None = None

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
        labels, soft_labels, own_copies = (
            joined(splits, field) for field in ("labels", "soft_labels", "copies")
        )
        groups = groups_of(splits)
        copies = next(each for each in (copies, own_copies, ids) if each is not None)
        predictions = Predictions(logits, labels, soft_labels=soft_labels)
        if (origins := joined(splits, "label_origins")) is None:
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
        if (groups := groups_of([dataset.train, dataset.validation])) is not None:
            leaked |= np.isin(groups[len(train) :], groups[: len(train)])
        return dataclasses.replace(held_out, leaked=leaked)

    @property
    def rows_for_promises(self) -> np.ndarray:
        """A bound needs independent draws of typical images, so copies count once."""
        typical = np.flatnonzero((self.origins == LabelOrigin.RANDOM) & ~self.leaked)
        return typical[np.sort(np.unique(self.copies[typical], return_index=True)[1])]

    @property
    def objects(self) -> np.ndarray:
        """A number from 0 for each row, which its copies and its group share."""
        return merged(self.copies, *([] if self.groups is None else [self.groups]))

    @property
    def unchosen(self) -> np.ndarray:
        """The rows that were not picked for being hard; or all, if every one was."""
        rows = np.flatnonzero(self.origins != LabelOrigin.CHOSEN)
        return rows if len(rows) else np.arange(len(self.ids))

    @functools.cached_property
    def every_row(self) -> Predictions:
        """What a temperature is fitted on: the `unchosen` rows, and then the `excluded` ones."""
        return self._all.take(np.append(self.unchosen, np.arange(len(self.ids), self._all.rows)))

    @property
    def keeps_its_scale(self) -> bool:
        """Whether the logits are better left as they are than calibrated on these rows.

        A cross-fitted head has set its own scale. Beside chosen labels, the random ones may hold
        only a mistake or two, and a temperature from those is mostly noise.
        """
        mistakes = int(np.count_nonzero(self.every_row.answers != self.every_row.labels))
        return self.cross_fitted and LabelOrigin.CHOSEN in self.origins and mistakes < _FEW_MISTAKES

    @functools.cached_property
    def _all(self) -> Predictions:
        """With the `excluded` rows last, and with groups if any object has several rows."""
        own, more, objects = self.predictions, self.excluded, self.objects
        if more is not None:
            assert more.groups is not None
            logits = np.concatenate([own.logits, more.logits], axis=1)
            soft, labels = own.soft_labels, more.require_labels()
            soft = None if soft is None else np.concatenate([soft, np.eye(own.classes)[labels]])
            own = Predictions(logits, np.append(own.require_labels(), labels), soft_labels=soft)
            objects = np.append(objects, more.groups)
        return own.grouped(objects if len(np.unique(objects)) < len(objects) else None)

    @property
    def _typical_rows(self) -> np.ndarray:
        return np.append(self.rows_for_promises, np.arange(len(self.ids), self._all.rows))

    @property
    def _typical(self) -> Predictions:
        """`rows_for_promises` and then the `excluded` rows, each with one label and its group."""
        taken = self._all.take(rows := self._typical_rows)
        taken.labels, taken.soft_labels = self._all.drawn_labels()[rows], None
        return taken

    @property
    def calibration_set(self) -> Predictions:
        """What a decision is fitted on: those rows, and then each corrected mistake once more.

        Every label helped the audit to judge the others, so corrections bend the training set
        towards the rows that calibrate it, and hide further mistakes. The repeats are a margin for
        those, which docs/measured.md measures.
        """
        typical, rows = self._typical, self._typical_rows
        is_corrected = np.isin(rows, self.relabelled) | (rows >= len(self.ids))
        if not is_corrected.any():
            return typical
        again = np.flatnonzero(is_corrected & (typical.answers != typical.labels))
        # The repeats form new groups, in which each weighs about what it does in its own.
        groups = group_numbers(typical.groups, typical.rows)
        added = -np.ceil(np.cumsum(1 / np.bincount(groups)[groups[again]]).round(6)).astype(int)
        return typical.take(np.append(np.arange(typical.rows), again)).grouped(
            np.append(groups, added)
        )

    @property
    def class_shares(self) -> np.ndarray:
        """The mix of classes that a promise from these rows is about."""
        labels = self._typical.require_labels()
        return np.bincount(labels, minlength=self.predictions.classes) / max(len(labels), 1)

    def summary(self) -> dict[str, object]:
        """The `held_out` section of a run's metrics. In its accuracy, all images weigh alike."""
        used = self._typical
        accuracy = None
        if used.rows:  # An estimate takes half of the margin that a promise needs for corrections.
            sets = (used, self.calibration_set)
            accuracy = float(np.mean([np.mean(own.answers == own.labels) for own in sets]))
        groups = count_groups(used.groups, used.rows)
        counts = {
            "groups": groups * (groups < used.rows),
            "relabelled": len(self.relabelled),
            "excluded": self.excluded and self.excluded.rows,
            "chosen": int(np.count_nonzero(self.origins == LabelOrigin.CHOSEN)),
        }
        summary = {"n": used.rows, "accuracy": accuracy, "class_shares": self.class_shares.tolist()}
        return summary | {name: count for name, count in counts.items() if count}


def ids_of(split: Split) -> np.ndarray:
    """A split that was put together by hand has none, and goes by its pixels."""
    return image_hashes(split.images) if split.ids is None else split.ids
