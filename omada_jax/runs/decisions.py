"""A run's decision: fitted on its held-out images, and judged on its test images."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from etils import epath

from omada_jax.classifier.descriptors import feature_groups
from omada_jax.classifier.model import Model
from omada_jax.data import Dataset
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.quality.copies import Copies, merged
from omada_jax.data.quality.shots import groups_of
from omada_jax.data.source import SPLITS
from omada_jax.decision import Decision, familiarity, fitting, stored
from omada_jax.decision.calibrators import CALIBRATORS, SHARED_BY_CLASSES, log_probabilities
from omada_jax.decision.drift import Tails
from omada_jax.decision.familiarity import MOST_POINTS, Reference
from omada_jax.decision.judging import judge
from omada_jax.decision.request import Request, make_request
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.settings import Settings

# From images of one of the data set's splits to their descriptors.
Describe = Callable[[Any], np.ndarray]


def request_of(settings: Settings, class_names: Sequence[str]) -> Request:
    own = settings.decision
    try:
        request = make_request(
            class_names,
            target_error=own.target_error or None,
            risk=own.risk,
            coverage=own.coverage or None,
            per_class=own.per_class,
            strict_coverage=own.strict_coverage,
            max_miss=own.max_miss,
            costs=own.costs or None,
            class_error=own.class_error,
            calibrator=own.calibrator,
            default_error=settings.evaluation.target_error,
        )
    except UserError as error:
        raise UserError(f"In the decision.* keys: {error}") from None
    if own.calibrator != "auto":
        return request
    # `predict` has a temperature in any case, and a bias for each class would undo class weights.
    kinds = SHARED_BY_CLASSES if settings.train.class_weights != "none" else tuple(CALIBRATORS)
    return dataclasses.replace(request, calibrators=kinds[1:])


@dataclasses.dataclass(frozen=True)
class Decider:
    """`dataset` holds what `describe` takes. `copies` are those among its images.

    If suspected shots are among its groups, `unsuspected` is the same data set without those.
    """

    settings: Settings
    model: Model
    dataset: Dataset
    describe: Describe
    copies: Copies
    unsuspected: Dataset | None = None

    def fit(self, held_out: HeldOut | Predictions) -> tuple[Decision, Reference]:
        """Bare predictions are taken as `HeldOut.calibrating` takes their logits."""
        train, copies = self.dataset.train, self.copies
        if isinstance(held_out, Predictions):
            held_out = HeldOut.calibrating(held_out.logits, self.dataset, copies)
        all_train, predictions = held_out.cross_fitted, held_out.predictions
        groups = np.concatenate([copies.groups["train"], copies.groups["validation"]])
        distinct = np.sort(np.unique(groups, return_index=True)[1])
        trained = distinct if all_train else distinct[distinct < len(train)]
        sample = np.sort(np.random.default_rng(0).permutation(trained)[:MOST_POINTS])
        names = ("train", "validation")[: 1 + all_train]
        ids = [getattr(self.dataset, name).ids for name in names]
        seen = [*(copies.hashes[name] for name in names), *(i for i in ids if i is not None)]
        objects = self._objects(SPLITS[:2])
        reference, left_out = familiarity.fit(
            described := self._described(sample),
            feature_groups(self.model),
            np.concatenate(seen),
            objects=objects[sample],
        )

        places = held_out.rows_for_promises
        rows = places + len(groups) - predictions.rows
        others, scores = np.setdiff1d(rows, sample), np.full(len(groups), np.nan)
        for start in range(0, len(others), MOST_POINTS):
            part = others[start : start + MOST_POINTS]
            scores[part] = reference.score_as_new(self._described(part), objects[part])
        # A tuned backbone knows its training images better than it will know any other.
        if not self.settings.model.tune_blocks:
            scores[sample] = left_out
        logits = predictions.logits[:, places]
        if self.settings.decision.top_logit:
            reference = reference.with_top_logit(scores[rows], logits)
        scores[rows] = reference.corrected(scores[rows], logits)
        # With the top logit, only images that have a held-out prediction show what is usual.
        usual = rows if reference.top_logit else np.flatnonzero(~np.isnan(scores))
        used = held_out.calibration_set
        request = request_of(self.settings, self.dataset.class_names)
        if held_out.keeps_its_scale and self.settings.decision.calibrator == "auto":
            request = dataclasses.replace(request, calibrators=("none",))
        decision = fitting.fit(
            log_probabilities(used),
            used.require_labels(),
            request,
            # The rows that corrections add are taken as familiar, which is the cautious guess.
            np.append(scores[rows], np.ones(used.rows - len(rows))),
            scores[usual],
            used.groups,
            objects[usual],
            with_logit=bool(reference.top_logit),
        )
        if all_train and self.unsuspected and self.unsuspected is not self.dataset:
            # Later photos may show those objects again. They are then far more familiar than the
            # scores above, and the strangers among them would not stand out.
            found = dataclasses.replace(self, dataset=self.unsuspected)._objects(SPLITS[:2])[sample]
            again = familiarity.fit(described, feature_groups(self.model), objects=found)[1]
            own = predictions.take(sample)
            tails = Tails.of(reference.corrected(again, own.logits), own.pooled(), found)
            decision = dataclasses.replace(decision, tails=(*decision.tails, tails))
        return decision, reference

    def metrics(
        self,
        decision: Decision,
        reference: Reference,
        test: Predictions,
        ood: Any,
        ood_logits: np.ndarray | None = None,
        scores: np.ndarray | None = None,
    ) -> dict[str, Any]:
        """Test images of an object that another split shows would flatter the promises.

        `scores` are those of `test_familiarity`, if the caller has them already.
        """
        metrics: dict[str, Any] = {}
        elsewhere, objects = np.split(self._objects(SPLITS), [-test.rows])
        rows = np.flatnonzero(~np.isin(objects, elsewhere))
        if len(rows) < test.rows:
            metrics["test_copies"] = test.rows - len(rows)
        rows = rows if len(rows) else np.arange(test.rows)
        unseen = test.take(rows)
        if unseen.rows < test.rows:
            metrics["test_without_copies"] = measure(unseen, self.settings.evaluation.bins)
        scores = (self.test_familiarity(reference, test) if scores is None else scores)[rows]
        groups = objects[rows]
        answers = decision.answer(unseen.grouped(groups), scores, called="the test images")
        metrics["decision"] = judge(decision, answers, test.drawn_labels()[rows], groups)
        if ood is not None and decision.familiar_from is not None:
            foreign = reference.score(self.describe(ood), ood_logits) < decision.familiar_from
            metrics["decision"]["ood_unfamiliar"] = float(foreign.mean())
        return metrics

    def test_familiarity(self, reference: Reference, test: Predictions) -> np.ndarray:
        return reference.score(self.describe(self.dataset.test.images), test.logits)

    def _objects(self, names: Sequence[str]) -> np.ndarray:
        """For these splits in turn, numbers that an object's images and their copies share."""
        copies = np.concatenate([self.copies.groups[name] for name in names])
        groups = groups_of([getattr(self.dataset, name) for name in names])
        return copies if groups is None else merged(copies, groups)

    def _described(self, rows: np.ndarray) -> np.ndarray:
        """For rising rows of the training and validation images together."""
        train, validation = self.dataset.train.images, self.dataset.validation.images
        parts = [
            (train, rows[rows < len(train)]),
            (validation, rows[rows >= len(train)] - len(train)),
        ]
        return np.concatenate(
            [
                self.describe(images.select(own) if isinstance(images, LazyImages) else images[own])
                for images, own in parts
                if len(own)
            ]
        )


def write(run: epath.Path, decision: Decision, reference: Reference) -> None:
    stored.write(run, decision, reference)


def read(run: epath.Path) -> tuple[Decision | None, Reference | None]:
    return stored.read(run.joinpath)
