"""What a user asks a decision to promise, checked against the classes."""

import dataclasses
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omada_jax.decision.calibrators import CALIBRATORS
from omada_jax.decision.costs import REVIEW, cost_table
from omada_jax.decision.decision import Decision
from omada_jax.errors import UserError, unknown_choice
from omada_jax.storage.cells import class_numbers

DEFAULT_COVERAGE = 0.95
# Rates by class, or texts such as "defect=0.02, crack=0.01".
MissRates = Mapping[Any, float] | Sequence[str] | str
_BARE_RATE = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e-?\d+)?\s*")


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """Rates are by class number. `costs` is [true class, answer], and then perhaps a review."""

    class_names: tuple[str, ...]
    target_error: float | None = None
    risk: float = 0.1
    coverage: float | None = None
    per_class: bool = False
    strict_coverage: bool = False
    max_miss: Mapping[int, float] = dataclasses.field(default_factory=dict)
    costs: np.ndarray | None = None
    calibrators: tuple[str, ...] = tuple(CALIBRATORS)
    class_error: Mapping[int, float] = dataclasses.field(default_factory=dict)


def make_request(
    class_names: Sequence[str],
    *,
    target_error: float | None = None,
    risk: float = 0.1,
    coverage: float | None = None,
    per_class: bool = False,
    strict_coverage: bool = False,
    max_miss: MissRates | None = None,
    costs: Any = None,
    calibrator: str = "auto",
    default_error: float = 0.05,
    class_error: MissRates | float | None = None,
) -> Request:
    """If no promise is asked for, they are `default_error` and sets of the default coverage."""
    names = tuple(class_names)
    by_answer = _class_errors(class_error, names)
    if target_error is None and coverage is None and costs is None and not (max_miss or by_answer):
        target_error, coverage = default_error, DEFAULT_COVERAGE
    if coverage is None and (per_class or strict_coverage):
        coverage = DEFAULT_COVERAGE
    if calibrator != "auto" and calibrator not in CALIBRATORS:
        raise unknown_choice("calibrator", calibrator, ("auto", *CALIBRATORS))
    return Request(
        names,
        None if target_error is None else checked_rate("target error rate", target_error),
        checked_rate("risk", risk),
        None if coverage is None else checked_rate("coverage", coverage, example=0.95),
        bool(per_class),
        bool(strict_coverage),
        _rates_by_class(max_miss or {}, names, "miss rate"),
        None if costs is None else cost_table(costs, names),
        tuple(CALIBRATORS) if calibrator == "auto" else (calibrator,),
        by_answer,
    )


def asked_of(decision: Decision) -> dict[str, Any]:
    """The arguments of `make_request` that ask for a decision's promises again."""
    asked: dict[str, Any] = {"max_miss": {}}
    for promise in decision.promises:
        asked |= {"risk": promise.risk} if promise.risk else {}
        if promise.kind == "error":
            asked["target_error"] = promise.bound
        elif promise.kind == "miss":
            asked["max_miss"][promise.of_class] = promise.bound
        elif promise.kind == "class_error":
            asked.setdefault("class_error", {})[promise.of_class] = promise.bound
        elif promise.kind == "coverage":
            how = {"per_class": promise.of_class is not None, "strict_coverage": bool(promise.risk)}
            asked |= {"coverage": promise.bound, **how}
    if decision.costs is not None:
        titles = [*decision.class_names, REVIEW]
        rows = (dict(zip(titles, row, strict=False)) for row in decision.costs.tolist())
        asked["costs"] = dict(zip(decision.class_names, rows, strict=True))
    return asked


def checked_rate(name: str, value: Any, example: float = 0.05) -> float:
    is_number = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_number and 0 < value < 1):
        raise UserError(
            f"The {name} is {format(value, 'g') if is_number else repr(value)}. Give a fraction "
            f"between 0 and 1, such as {example} for {example:.0%}."
        )
    return float(value)


def _class_errors(given: MissRates | float | None, names: tuple[str, ...]) -> dict[int, float]:
    """A bare rate is for every class that has none of its own."""
    if given is None or isinstance(given, Mapping):
        return _rates_by_class(given or {}, names, "error rate")
    named, rates = [], {}
    for text in given if isinstance(given, list | tuple) else [given]:
        first, _, rest = str(text).partition(",")
        if _BARE_RATE.fullmatch(first) and not _BARE_RATE.fullmatch(rest):
            rate = checked_rate("error rate for each class", float(first))
            rates, text = dict.fromkeys(range(len(names)), rate), rest
        named.append(str(text))
    return rates | _rates_by_class(named, names, "error rate")


def _rates_by_class(given: MissRates, names: tuple[str, ...], what: str) -> dict[int, float]:
    rates: dict[int, float] = {}
    for name, rate in given.items() if isinstance(given, Mapping) else _pairs(given, what):
        (number,) = class_numbers([str(name)], names).tolist()
        if number < 0:
            raise unknown_choice("class", name, names)
        if number in rates:
            raise UserError(f"The class {names[number]!r} has two {what}s. Give it one.")
        rates[number] = checked_rate(f"{what} of {names[number]!r}", rate)
    return rates


def _pairs(texts: Sequence[str] | str, what: str) -> list[tuple[str, float]]:
    pairs = []
    for text in [texts] if isinstance(texts, str) else texts:
        # A class's name may itself hold a comma or an equals sign.
        found = re.findall(r"(.+?)=\s*([-+]?[\d.]+(?:e-?\d+)?)\s*(?:,|$)|(.+)", text, re.S)
        for name, rate, _ in found:
            try:
                pairs.append((name.strip(), float(rate)))
            except ValueError:
                bare = ", nor a rate such as 0.05" * (what == "error rate")
                raise UserError(
                    f"The {what} {text!r} is not CLASS=RATE, such as defect=0.02{bare}."
                ) from None
    return pairs
