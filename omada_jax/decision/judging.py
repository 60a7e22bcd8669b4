"""Whether labelled test rows kept a decision's promises."""

import dataclasses
import math
from typing import Any

import numpy as np

from omada_jax.decision.bounds import chance_of_at_most
from omada_jax.decision.decision import Answers, Decision
from omada_jax.decision.fitting import costs_paid
from omada_jax.decision.promises import Promise
from omada_jax.evaluation.grouped_rows import effective_rows, group_numbers
from omada_jax.evaluation.metrics import errors_by_answer

_CHANCE = 0.025


def judge(
    decision: Decision, answers: Answers, labels: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """The `decision` of `metrics.json`. Rows of one group may fail together, by one chance."""
    groups = group_numbers(groups, len(labels))
    wrong = (answers.labels != labels)[answers.accepted]
    test = {
        "n": len(labels),
        "answered": float(answers.accepted.mean()),
        "error": float(wrong.mean()) if len(wrong) else None,
        "set_size": float(answers.sets.sum(axis=1).mean()),
        "by_answer": errors_by_answer(
            answers.labels[answers.accepted], wrong, len(decision.class_names)
        ),
    }
    if answers.familiarity is not None:
        test["unfamiliar"] = float(answers.unfamiliar.mean())
    entry = untested(decision)
    entry.update(test=test, shift=answers.shift)
    for promise, own in zip(decision.promises, entry["promises"], strict=True):
        own["test"] = _outcome(promise, decision, answers, labels, groups)
    return entry


def untested(decision: Decision) -> dict[str, Any]:
    return {
        "calibrator": decision.calibrator.kind,
        "accept_from": decision.accept_from,
        "promises": [dataclasses.asdict(promise) | {"test": None} for promise in decision.promises],
        "absent_classes": list(decision.absent_classes),
        "test": None,
        "shift": None,
    }


def _outcome(
    promise: Promise, decision: Decision, answers: Answers, labels: np.ndarray, groups: np.ndarray
) -> dict[str, Any] | None:
    """`kept` compares the plain figure with the bound. `broken` means by more than chance."""
    if promise.kind == "cost":
        assert decision.costs is not None
        paid = costs_paid(decision.costs, answers, labels)
        noise = 1.96 * paid.std() / math.sqrt(effective_rows(paid, groups))
        excess = paid.mean() - promise.bound
        return _entry(len(paid), paid.mean(), excess <= 0, excess > noise)

    rows, rate = np.ones(len(labels), bool), promise.bound
    if promise.of_class is not None:
        about = answers.labels if promise.kind == "class_error" else labels
        rows = about == decision.class_names.index(promise.of_class)
    if promise.kind == "coverage":
        failed, rate = ~answers.sets[np.arange(len(labels)), labels][rows], 1 - promise.bound
    else:
        rows = rows if promise.kind == "miss" else rows & answers.accepted
        failed = (answers.accepted & (answers.labels != labels))[rows]
    if not (promise.made and len(failed)):
        return None
    share, count = failed.mean(), effective_rows(failed, groups[rows])
    if promise.risk is None:  # A promise on average also varies with the held-out rows.
        count = 1 / (1 / count + 1 / promise.rows)
    kept = share <= rate + 1e-12
    surprising = not kept and chance_of_at_most((1 - share) * count, count, 1 - rate) < _CHANCE
    return _entry(len(failed), 1 - share if promise.kind == "coverage" else share, kept, surprising)


def _entry(rows: int, measured: Any, kept: Any, broken: Any) -> dict[str, Any]:
    return {"n": rows, "measured": float(measured), "kept": bool(kept), "broken": bool(broken)}
