"""What the labels so far could promise, and how many more a target needs."""

import dataclasses
import math

import numpy as np

from omada_jax.data.splits.made_splits import TESTED_SHARE
from omada_jax.decision import bounds, fitting
from omada_jax.settings import Settings

# A person looks after every batch and stops at the first good one, which favours a lucky sample.
# So "ready" takes a stricter test than the run's own. docs/labelling.md measures the outcome.
_MARGIN = 0.25
# Random labels teach less than chosen ones, so they stay few while the model learns quickly.
_EARLY_SHARE, _LATE_SHARE = 0.2, 0.5
_EARLY_LABELS, _EARLY_LABELS_A_CLASS = 200, 10


def target_of(settings: Settings) -> tuple[float, float]:
    """The error rate that a run with these settings would promise, and its risk."""
    return (
        settings.decision.target_error or settings.evaluation.target_error,
        settings.decision.risk,
    )


def random_share(labels: int, classes: int) -> float:
    """The share of the next labels that are drawn at random."""
    is_early = labels < max(_EARLY_LABELS, _EARLY_LABELS_A_CLASS * classes)
    return _EARLY_SHARE if is_early else _LATE_SHARE


@dataclasses.dataclass(frozen=True)
class Outlook:
    """What a run on the labels so far would be able to promise.

    Attributes:
      accuracy: On the `random_labels`, each predicted by a head that did not see it.
      rate: The error rate that can be promised: the target, or else the lowest above it.
      answered: The share of images that would then be answered.
      fewest_more: The labels that the target still needs if the model makes no mistake.
      likely_more: Those that it needs if the model stays as good as it is. None if no number would
        do.
    """

    target: float
    random_labels: int = 0
    accuracy: float | None = None
    rate: float | None = None
    answered: float = 0.0
    fewest_more: int = 0
    likely_more: int | None = None

    @property
    def is_ready(self) -> bool:
        return self.rate == self.target

    def sentences(self) -> list[str]:
        """The promise that can be made now, and then what is left to do."""
        now, target = "No error rate can be promised yet.", f"{100 * self.target:.6g}%"
        if self.rate:
            now = (
                f"The model can answer about {self.answered:.0%} of such photos itself, and "
                f"promise that at most {100 * self.rate:.6g}% of those answers are wrong."
            )
        least, likely = self.fewest_more, self.likely_more
        if self.is_ready:
            rest = "Your target is met." + " More labels would raise that share." * (
                self.answered < 0.9
            )
        elif likely or (least and self.accuracy is None):
            span = " to ".join(f"{n:,}" for n in sorted({least, likely or 0}) if n)
            rest = f"Your target of {target} needs about {span} more labels."
        else:
            more = f"at least {least:,} more labels" if least else "more labels"
            rest = f"Your target of {target} needs {more}, since the model must improve first."
        if self.accuracy is None:
            return [now, rest]
        seen = f"It is right on {self.accuracy:.0%} of the {self.random_labels:,} random photos."
        return [now, rest, seen]


def outlook_of(
    confidence: np.ndarray,
    correct: np.ndarray,
    groups: np.ndarray | None,
    target: float,
    risk: float,
    labels: int,
    classes: int,
) -> Outlook:
    """From the held-out predictions of the random labels, among `labels` in all."""
    # The run will keep some rows back to test on. On the rest, this risk takes as many labels.
    strict = (_MARGIN * risk) ** (1 / (1 - TESTED_SHARE))
    # The tests start from different rows, so the stricter one does not imply the run's own.
    with_margin, as_in_run = (
        bounds.error_thresholds(confidence, correct, own, groups)
        for own in (strict, fitting.RISK_SPENT * risk)
    )

    def can_promise(rate: float) -> bool:
        return with_margin(rate) is not None and as_in_run(rate) is not None

    def more_for(needed: int) -> int:
        return _labels_for(max(0, needed - len(correct)), labels, classes)

    rate: float | None = target
    fewest, likely = 0, None
    if not can_promise(target):
        rate = bounds.best_rate(can_promise, target)
        fewest = more_for(bounds.fewest_rows(target, strict))
        needed = bounds.range_for_a_threshold(confidence, correct, target, strict, groups)[1]
        if needed and len(correct):
            likely = max(more_for(needed), fewest, 10)
    answered = float(np.mean(confidence >= as_in_run(rate))) if rate else 0.0
    accuracy = float(correct.mean()) if len(correct) else None
    return Outlook(target, len(correct), accuracy, rate, answered, fewest, likely)


def _labels_for(random_labels: float, labels: int, classes: int) -> int:
    """How many more labels in all it takes to get so many more random ones."""
    early = max(0, max(_EARLY_LABELS, _EARLY_LABELS_A_CLASS * classes) - labels)
    early = min(early, math.ceil(random_labels / _EARLY_SHARE))
    total = early + max(0, random_labels - early * _EARLY_SHARE) / _LATE_SHARE
    return bounds.rounded_up(10 * math.ceil(total / 10)) if total else 0
