"""A fitted decision. It is plain data: a rule, and the held-out rows by which it can adapt."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax._moved import former_names
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.rule import Answers as Answers
from omada_jax.decision.rule import Rule
from omada_jax.decision.rule_file import rule_as_json, rule_from_json
from omada_jax.errors import UserError
from omada_jax.evaluation.declared import declared, order_of_classes, with_every_class
from omada_jax.evaluation.predictions import Predictions
from omada_jax.storage import outputs

__getattr__ = former_names(
    __name__,
    {
        "ACTIONS": "decision.rule:ACTIONS",
        "FORMAT": "decision.rule_file:DECISION_FORMAT",
        "FORMAT_VERSION": "decision.rule_file:DECISION_VERSION",
    },
)
FILE = "decision.json"
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decision(Rule):
    """A calibrator and thresholds, which say for each prediction whether to answer or to ask.

    `kept_rows` are the held-out rows from which it adapts to another mix of classes. Releases
    before 0.6.0 kept none.
    """

    kept_rows: Mapping[str, Any] | None = None

    def apply(
        self,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
        class_names: Sequence[str] | None = None,
        adapt: bool = False,
    ) -> Answers:
        """For scores [rows, classes] or [members, rows, classes], from the same model.

        `class_names` names their columns, if those may be in another order. With `adapt`, the
        probabilities and the thresholds are those for these rows' own mix of classes.
        """
        if probs is None:
            logits = with_every_class(logits, False, len(self.class_names))
        else:
            probs = with_every_class(probs, True, len(self.class_names))
        answers = self.answer(declared("", logits, probs), class_names=class_names, adapt=adapt)
        if answers.shift:
            _logger.warning("%s", answers.shift)
        return answers

    def answer(
        self,
        predictions: Predictions,
        familiarity: np.ndarray | None = None,
        class_names: Sequence[str] | None = None,
        called: str = "",
        adapt: bool = False,
    ) -> Answers:
        """As `apply`, also for images. `called` names the rows in a warning of shift."""
        order = order_of_classes(self.class_names, predictions.classes, class_names)
        log_probs, used, found = log_probabilities(predictions)[:, order], self, {}
        if adapt:
            from omada_jax.decision.adapting import adapted  # It fits, and so imports this module.

            adaptation = adapted(self, log_probs)
            used, found = adaptation.decision, adaptation.fields
        probabilities = used.calibrator(log_probs)
        top, likeliest = probabilities.max(axis=1), probabilities.argmax(axis=1)
        shift = used.shift(top, familiarity, called, predictions.groups, likeliest)
        answers = used.on_calibrated(probabilities, familiarity)
        return dataclasses.replace(answers, shift=shift, **found)

    def save(self, path: str | os.PathLike[str]) -> None:
        outputs.write_text(Path(path).expanduser(), self.to_json())

    def to_json(self) -> str:
        return rule_as_json(self, {"kept_rows": self.kept_rows} if self.kept_rows else {})

    @classmethod
    def from_json(cls, text: str | bytes, source: object = "The decision") -> "Decision":
        rule, fields = rule_from_json(text, source)
        return cls(**vars(rule), kept_rows=fields.get("kept_rows"))


def load_decision(path: str | os.PathLike[str]) -> Decision:
    """From a file that `omada calibrate` wrote, or from the folder of a run or a bundle."""
    file = Path(path).expanduser()
    file = file / FILE if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist. `omada calibrate` writes a decision.")
    return Decision.from_json(file.read_bytes(), file)
