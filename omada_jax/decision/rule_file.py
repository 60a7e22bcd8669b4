"""A decision's rule as JSON, and back."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from omada_jax.decision.drift import Tails, Usual
from omada_jax.decision.promises import Promise
from omada_jax.decision.rule import Calibrator, Rule
from omada_jax.errors import UserError
from omada_jax.storage.formats import check_format

DECISION_FORMAT, DECISION_VERSION = "omada-jax decision", 1
# A reader of version 1 would pass over thresholds by class, and accept too much.
_VERSION_BY_CLASS = 2
WHO_WRITES = " `omada calibrate` writes one."


def rule_as_json(rule: Rule, more: Mapping[str, Any]) -> str:
    """A line for each key, and then for each of `more`."""
    kind, scale, bias = rule.calibrator
    fields = {
        "format": DECISION_FORMAT,
        "format_version": DECISION_VERSION,
        "class_names": rule.class_names,
        "promises": [dataclasses.asdict(p) | {"text": p.text} for p in rule.promises],
        "calibrator": {"kind": kind, "scale": scale.tolist(), "bias": bias.tolist()},
        "costs": None if rule.costs is None else rule.costs.tolist(),
        "flag_from": [rule.flag_from.get(n) for n in range(len(rule.class_names))],
        "set_from": None if rule.set_from is None else rule.set_from.tolist(),
        "accept_from": rule.accept_from,
        "needs_single_set": rule.needs_single_set,
        "familiar_from": rule.familiar_from,
        "usual": {name: usual._asdict() for name, usual in rule.usual.items()},
        "absent_classes": rule.absent_classes,
        "reference_checksum": rule.reference_checksum,
        "fills_sets": rule.fills_sets,
    }
    if rule.accept_class_from:
        fields |= {
            "format_version": _VERSION_BY_CLASS,
            "accept_class_from": rule.class_thresholds,
        }
    if rule.tails:
        fields["tails"] = [
            [usual._asdict() for usual in (own.overall, *own.by_answer)] for own in rule.tails
        ]
    fields |= more
    lines = (f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in fields.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def rule_from_json(text: str | bytes, source: object) -> tuple[Rule, dict[str, Any]]:
    """Also gives all of the file's fields."""
    try:
        fields = json.loads(text)
        if not isinstance(fields, dict) or fields.get("format") != DECISION_FORMAT:
            raise UserError(f"{source} is not a decision.{WHO_WRITES}")
        check_format(fields["format_version"], _VERSION_BY_CLASS, source)
        return _rule_of(fields), fields
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{source} is damaged, or is no decision: {reason}.{WHO_WRITES}") from None


def _rule_of(fields: dict[str, Any]) -> Rule:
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

    return Rule(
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
        tuple(
            Tails(_usual_of(**overall), [_usual_of(**usual) for usual in by_answer])
            for overall, *by_answer in fields.get("tails", ())
        ),
    )


def _promise_of(fields: dict[str, Any]) -> Promise:
    promise = Promise.from_dict(fields)
    promise.text  # noqa: B018 (It fails if a field is of the wrong type.)
    return promise


def _usual_of(quantiles: list[float], rows: int) -> Usual:
    if not min(rows, 1) <= len(quantiles) <= rows:
        raise ValueError("`usual` does not fit its rows")
    return Usual(sorted(map(float, quantiles)), rows)
