"""A fitted decision. It is plain data, and applying it is a few comparisons."""

import dataclasses
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.decision.calibrators import Calibrator, log_probabilities
from omada_jax.decision.drift import Usual, shift_warning
from omada_jax.decision.promises import Promise, absence_warning
from omada_jax.errors import UserError
from omada_jax.evaluation.declared import declared, order_of_classes, with_every_class
from omada_jax.evaluation.predictions import Predictions
from omada_jax.storage import outputs
from omada_jax.storage.formats import check_format

FORMAT, FORMAT_VERSION = "omada-jax decision", 1
# A reader of version 1 would pass over thresholds by class, and accept too much.
_VERSION_BY_CLASS = 2
FILE = "decision.json"
WHO_WRITES = " `omada calibrate` writes one."
ACTIONS = ("accept", "review", "unfamiliar")
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Answers:
    """An entry for each row.

    Attributes:
      probabilities: Calibrated, [rows, classes].
      labels: The class to answer. Costs and miss rates can make it another than the likeliest.
      sets: bool [rows, classes].
      familiarity: Only images have it.
      shift: A warning, if the rows as a whole are unlike the held-out ones.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    accepted: np.ndarray
    sets: np.ndarray
    unfamiliar: np.ndarray
    familiarity: np.ndarray | None = None
    shift: str | None = None

    def __repr__(self) -> str:
        counts = np.bincount(self._action_numbers, minlength=len(ACTIONS))
        return "Answers: " + ", ".join(f"{n:,} {a}" for n, a in zip(counts, ACTIONS, strict=True))

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each label."""
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    @property
    def actions(self) -> np.ndarray:
        return np.array(ACTIONS, object)[self._action_numbers]

    @property
    def _action_numbers(self) -> np.ndarray:
        return np.where(self.unfamiliar, 2, ~self.accepted)


@dataclasses.dataclass(frozen=True, eq=False)
class Decision:
    """docs/decisions.md gives the rule that the fields stand for."""

    class_names: tuple[str, ...]
    calibrator: Calibrator
    costs: np.ndarray | None = None
    flag_from: Mapping[int, float] = dataclasses.field(default_factory=dict)
    set_from: np.ndarray | None = None
    accept_from: float | None = 0.0
    needs_single_set: bool = False
    familiar_from: float | None = None
    promises: tuple[Promise, ...] = ()
    usual: Mapping[str, Usual] = dataclasses.field(default_factory=dict)
    absent_classes: tuple[str, ...] = ()
    reference_checksum: str | None = None
    fills_sets: bool = False
    accept_class_from: Mapping[int, float | None] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        title = f"Decision: {len(self.class_names)} classes, calibrator {self.calibrator.kind}"
        return "\n".join([title, *(promise.text for promise in self.promises)])

    @property
    def warnings(self) -> list[str]:
        """What could not be promised and how many labels it would take, and what is assumed."""
        unmade = [promise.text for promise in self.promises if not promise.made]
        return unmade + [absence_warning(self.absent_classes)] * bool(self.absent_classes)

    def apply(
        self,
        *,
        logits: ArrayLike | None = None,
        probs: ArrayLike | None = None,
        class_names: Sequence[str] | None = None,
    ) -> Answers:
        """For scores [rows, classes] or [members, rows, classes], from the same model.

        `class_names` names their columns, if those may be in another order.
        """
        if probs is None:
            logits = with_every_class(logits, False, len(self.class_names))
        else:
            probs = with_every_class(probs, True, len(self.class_names))
        answers = self.answer(declared("", logits, probs), class_names=class_names)
        if answers.shift:
            _logger.warning("%s", answers.shift)
        return answers

    def answer(
        self,
        predictions: Predictions,
        familiarity: np.ndarray | None = None,
        class_names: Sequence[str] | None = None,
        called: str = "",
    ) -> Answers:
        """As `apply`, also for images. `called` names the rows in a warning of shift."""
        order = order_of_classes(self.class_names, predictions.classes, class_names)
        probabilities = self.calibrator(log_probabilities(predictions)[:, order])
        shift = self.shift(probabilities.max(axis=1), familiarity, called, predictions.groups)
        return dataclasses.replace(self.on_calibrated(probabilities, familiarity), shift=shift)

    def shift(
        self,
        confidence: ArrayLike,
        familiarity: ArrayLike | None = None,
        called: str = "",
        groups: np.ndarray | None = None,
    ) -> str | None:
        """A warning, if rows with these top probabilities are unlike the held-out ones."""
        compared = {
            name: (self.usual[name], np.asarray(values))
            for name, values in {"familiar": familiarity, "confident": confidence}.items()
            if values is not None and name in self.usual
        }
        called = called or ("these predictions" if familiarity is None else "these images")
        # Images that trained the model score higher, and nobody needs a warning of that.
        return shift_warning(called, compared, familiarity is None, groups)

    def on_calibrated(self, probabilities: np.ndarray, familiarity: np.ndarray | None) -> Answers:
        rows, classes = np.arange(len(probabilities)), len(self.class_names)
        labels = probabilities.argmax(axis=1)
        top = probabilities[rows, labels, None]
        accepted = (probabilities == top).sum(axis=1) == 1  # Of tied classes, the first is a guess.
        is_clear = (2 * probabilities > top).sum(axis=1) == 1
        if self.costs is not None:
            expected = probabilities @ self.costs
            labels = expected[:, :classes].argmin(axis=1)
            accepted = expected.argmin(axis=1) < classes

        flagged = np.zeros(probabilities.shape, bool)
        for number, least in self.flag_from.items():
            flagged[:, number] = probabilities[:, number] >= least
        overruled = flagged.any(axis=1) & ~flagged[rows, labels]
        labels[overruled] = np.where(flagged, probabilities, -1)[overruled].argmax(axis=1)
        accepted &= ~overruled & (flagged.sum(axis=1) <= 1)

        if self.set_from is None:
            sets = flagged | (labels[:, None] == np.arange(classes))
        else:
            sets = flagged | (probabilities >= self.set_from)
        # A model that is more accurate than its coverage has empty sets for many right answers.
        is_empty = ~sets.any(axis=1)
        accepted &= is_clear | ~is_empty
        if self.needs_single_set:
            accepted &= (sets.sum(axis=1) == 1) & sets[rows, labels]
        # None becomes NaN, which accepts nothing.
        least = np.array([self._own_thresholds, [self.accept_from] * classes], float).max(axis=0)
        accepted &= probabilities[rows, labels] >= least[labels]
        sets[rows, labels] |= accepted & is_empty & self.fills_sets

        unfamiliar = np.zeros(len(rows), bool)
        if familiarity is not None and self.familiar_from is not None:
            unfamiliar = familiarity < self.familiar_from
        return Answers(probabilities, labels, accepted & ~unfamiliar, sets, unfamiliar, familiarity)

    @property
    def _own_thresholds(self) -> list[float | None]:
        return [self.accept_class_from.get(n, 0.0) for n in range(len(self.class_names))]

    def save(self, path: str | os.PathLike[str]) -> None:
        outputs.write_text(Path(path).expanduser(), self.to_json())

    def to_json(self) -> str:
        """A line for each key."""
        kind, scale, bias = self.calibrator
        fields = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "class_names": self.class_names,
            "promises": [dataclasses.asdict(p) | {"text": p.text} for p in self.promises],
            "calibrator": {"kind": kind, "scale": scale.tolist(), "bias": bias.tolist()},
            "costs": None if self.costs is None else self.costs.tolist(),
            "flag_from": [self.flag_from.get(n) for n in range(len(self.class_names))],
            "set_from": None if self.set_from is None else self.set_from.tolist(),
            "accept_from": self.accept_from,
            "needs_single_set": self.needs_single_set,
            "familiar_from": self.familiar_from,
            "usual": {name: usual._asdict() for name, usual in self.usual.items()},
            "absent_classes": self.absent_classes,
            "reference_checksum": self.reference_checksum,
            "fills_sets": self.fills_sets,
        }
        if self.accept_class_from:
            fields |= {
                "format_version": _VERSION_BY_CLASS,
                "accept_class_from": self._own_thresholds,
            }
        lines = (
            f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in fields.items()
        )
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: object = "The decision") -> "Decision":
        try:
            fields = json.loads(text)
            if not isinstance(fields, dict) or fields.get("format") != FORMAT:
                raise UserError(f"{source} is not a decision.{WHO_WRITES}")
            check_format(fields["format_version"], _VERSION_BY_CLASS, source)
            return _decision_of(fields)
        except UserError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(
                f"{source} is damaged, or is no decision: {reason}.{WHO_WRITES}"
            ) from None


def load_decision(path: str | os.PathLike[str]) -> Decision:
    """From a file that `omada calibrate` wrote, or from the folder of a run or a bundle."""
    file = Path(path).expanduser()
    file = file / FILE if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist. `omada calibrate` writes a decision.")
    return Decision.from_json(file.read_bytes(), file)


def _decision_of(fields: dict[str, Any]) -> Decision:
    names, calibrator = fields["class_names"], fields["calibrator"]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("class_names must be a list of texts")
    size, flags = len(names), dict(enumerate(fields["flag_from"]))
    if len(flags) != size:
        raise ValueError(f"flag_from does not fit {size} classes")

    is_by_class = fields["format_version"] == _VERSION_BY_CLASS
    by_class = dict(enumerate(fields["accept_class_from"] if is_by_class else ()))
    if is_by_class and len(by_class) != size:
        raise ValueError(f"accept_class_from does not fit {size} classes")

    def numbers(name: str, value: Any, *shapes: tuple[int, ...]) -> Any:
        array = np.array(value, np.float64)
        if array.shape not in shapes or not np.isfinite(array).all():
            raise ValueError(f"{name} does not hold the numbers that {size} classes need")
        return array if array.ndim else float(array)

    def optional(name: str, *shapes: tuple[int, ...]) -> Any:
        return None if fields[name] is None else numbers(name, fields[name], *shapes)

    return Decision(
        tuple(names),
        Calibrator(
            str(calibrator["kind"]),
            *(numbers(k, calibrator[k], (size,)) for k in ("scale", "bias")),
        ),
        optional("costs", (size, size), (size, size + 1)),
        {n: numbers("flag_from", least, ()) for n, least in flags.items() if least is not None},
        optional("set_from", (size,)),
        optional("accept_from", ()),
        bool(fields["needs_single_set"]),
        optional("familiar_from", ()),
        tuple(_promise_of(promise) for promise in fields["promises"]),
        {name: _usual_of(**usual) for name, usual in fields["usual"].items()},
        tuple(map(str, fields.get("absent_classes", ()))),
        fields.get("reference_checksum"),
        bool(fields.get("fills_sets")),
        {
            n: None if t is None else numbers("accept_class_from", t, ())
            for n, t in by_class.items()
        },
    )


def _promise_of(fields: dict[str, Any]) -> Promise:
    promise = Promise.from_dict(fields)
    promise.text  # noqa: B018 (It fails if a field is of the wrong type.)
    return promise


def _usual_of(quantiles: list[float], rows: int) -> Usual:
    if not min(rows, 1) <= len(quantiles) <= rows:
        raise ValueError("`usual` does not fit its rows")
    return Usual(sorted(map(float, quantiles)), rows)
