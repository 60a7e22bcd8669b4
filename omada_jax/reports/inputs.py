"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from omada_jax.decision import Answers, Decision
from omada_jax.decision.fitting import threshold_alone
from omada_jax.decision.judging import judge, untested
from omada_jax.decision.request import checked_rate
from omada_jax.errors import UserError
from omada_jax.evaluation.declared import names_of_classes
from omada_jax.evaluation.metrics import errors_by_answer
from omada_jax.evaluation.outcomes import Outcomes, outcomes_of
from omada_jax.evaluation.predictions import Predictions
from omada_jax.reports.examples import Examples

__all__ = ["ReportInputs", "check_target_error"]

# With fewer test rows, accuracy is uncertain by five points or more.
_SMALL_TEST = 100


class LatentWording(NamedTuple):
    """What a report calls the middle of OMADA's latent space, and the captions of its figures."""

    centre: str = "the prior"
    paths: str = (
        "Along a path, one class should turn into another through images that still look real."
    )
    samples: str = "Images like these are added to the classifier's training batches."


class AnswerRow(NamedTuple):
    """How often the model gives one answer and is wrong, and the same among accepted answers."""

    name: str
    n: int
    error: float | None
    accepted: int | None
    accepted_error: float | None


@dataclass(frozen=True, eq=False)
class ReportInputs:
    """A summary from `summarise` and its predictions. A section without inputs is left out.

    Attributes:
      metrics: May also have `shift`, `generator`, `omada_set`, `ood_sets`, `one_pass` and
        `decision`, as a run's `metrics.json` has them.
      validation: As given to `summarise`, like `ood` and `bins`.
      class_names: One string for each class.
      test_images: uint8 [rows, height, width, channels].
      test_names: One string for each test row.
      history: Dicts with `epoch` and any of `loss`, `validation_accuracy`, `validation_nll` and
        `validation_ece`.
      generator_history: Dicts with `step` and any of `reconstruction_error`, `latent_accuracy`,
        `discriminator_loss` and `generator_loss`.
      figures: PNG bytes under `attack_paths`, `attack_map`, `reconstructions`, `omada_samples` or
        `gate`.
      settings: Names and values to list at the end.
      warnings: Sentences to show above the findings.
      target_error: The error rate to promise, if `metrics` has no decision.
      test_answers: What the decision in `metrics` answered for each test row.
      held_out: Further rows to show, if the test set is small.
    """

    title: str
    metrics: Mapping[str, Any]
    test: Predictions
    validation: Predictions | None = None
    ood: Predictions | None = None
    class_names: Sequence[str] | None = None
    test_images: np.ndarray | None = None
    test_names: Sequence[str] | None = None
    history: Sequence[Mapping[str, Any]] = ()
    generator_history: Sequence[Mapping[str, Any]] = ()
    figures: Mapping[str, bytes] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    target_error: float = 0.05
    bins: int = 15
    latent_wording: LatentWording = field(default_factory=LatentWording)
    subtitle: str = ""
    test_answers: Answers | None = None
    held_out: Examples | None = None

    def __post_init__(self) -> None:
        check_target_error(self.target_error)
        for name, given, expected in (
            ("class_names", self.class_names, self.test.classes),
            ("test_images", self.test_images, self.test.rows),
            ("test_names", self.test_names, self.test.rows),
        ):
            if given is not None and len(given) != expected:
                raise UserError(f"{name} has {len(given):,} entries. Give {expected:,}, or None.")

    @property
    def temperature(self) -> float:
        """The fitted temperature, or 1 if none was fitted."""
        return self.metrics.get("temperature") or 1.0

    @property
    def noun(self) -> str:
        """What the page calls the rows."""
        return "examples" if self.test_images is None else "images"

    @cached_property
    def outcomes(self) -> Outcomes:
        """The test outcomes, unscaled."""
        return outcomes_of(self.test)

    @cached_property
    def scaled_outcomes(self) -> Outcomes:
        """The test outcomes at the fitted temperature."""
        return self.outcomes if self.temperature == 1 else outcomes_of(self.test, self.temperature)

    @property
    def has_small_test(self) -> bool:
        """Whether the test rows are too few to judge the model by them alone."""
        return self.test.rows < _SMALL_TEST

    @cached_property
    def examples(self) -> Examples:
        """The test rows, with the answers of the decision if those are known."""
        names, images, answers = self.test_names, self.test_images, self.test_answers
        if "decision" not in self.metrics:
            test = self.scaled_outcomes
            taken = self._threshold.on_calibrated(test.confidence[:, None], None)
            answers = replace(taken, probabilities=test.probs, labels=test.predicted)
        return Examples(
            self.outcomes,
            lambda row: f"row {row}" if names is None else str(names[row]),
            None if images is None else images.__getitem__,
            answers,
        )

    @property
    def pooled(self) -> Examples | None:
        """The held-out rows, if they join a test set that is too small to show anything."""
        return self.held_out if self.has_small_test else None

    @property
    def shown(self) -> list[Examples]:
        """The rows behind the summary, the confusion matrix and the mistakes."""
        return [self.examples, *([self.pooled] if self.pooled else [])]

    @cached_property
    def _threshold(self) -> Decision:
        held_out = self.test if self.validation is None else self.validation
        outcomes = (
            self.scaled_outcomes
            if self.validation is None
            else outcomes_of(held_out, self.temperature)
        )
        correct = outcomes.predicted == held_out.drawn_labels()
        return threshold_alone(outcomes.confidence, correct, self.target_error, held_out.groups)

    @cached_property
    def decision(self) -> Mapping[str, Any]:
        """A run's own, or else a threshold for `target_error` at the fitted temperature."""
        if "decision" in self.metrics:
            return self.metrics["decision"]
        decision = self._threshold
        if self.validation is None:
            return untested(decision)
        test = self.scaled_outcomes
        answers = decision.on_calibrated(test.confidence[:, None], None)
        shift = decision.shift(
            test.confidence, called=f"the test {self.noun}", groups=self.test.groups
        )
        wrong = (test.predicted != self.test.drawn_labels()).astype(int)
        entry = judge(decision, replace(answers, shift=shift), wrong, self.test.groups)
        taken = answers.accepted  # That decision has one class, which stands for every answer.
        by_answer = errors_by_answer(test.predicted[taken], wrong[taken], self.test.classes)
        return entry | {"test": entry["test"] | {"by_answer": by_answer}}

    @cached_property
    def answer_rows(self) -> list[AnswerRow]:
        """A row for each class, in the classes' order."""
        outcomes, classes = self.outcomes, self.test.classes
        given = errors_by_answer(outcomes.predicted, 1 - outcomes.correct, classes)
        accepted = (self.decision["test"] or {}).get("by_answer") or [{}] * classes
        names = names_of_classes(self.class_names, classes)
        return [
            AnswerRow(name, own["n"], own["error"], taken.get("n"), taken.get("error"))
            for name, own, taken in zip(names, given, accepted, strict=True)
        ]


def check_target_error(target_error: float) -> None:
    """Refuses an error rate that is not a fraction."""
    checked_rate("target error rate", target_error)
