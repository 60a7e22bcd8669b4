"""Whether a model is ready to use, for a reader who knows no statistics."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from omada_jax.decision.promises import Promise
from omada_jax.reports.inputs import ReportInputs
from omada_jax.reports.verdict.decision_findings import listing
from omada_jax.reports.verdict.findings import Finding, Tone, percent

_Entry = Mapping[str, Any]
# Below these shares of accepted answers, a model saves less than half the work, or hardly any.
_UNDER_HALF, _HARDLY_ANY = 0.5, 0.1
# What the findings on these topics mean for a user, unless their tone is plain or good.
_WEAKNESSES = {
    "Accuracy": "It adds little to always giving the commonest answer.",
    "Classes": "{answer}.",
    "Errors by answer": "One class is most of the data, and some answers are often wrong.",
    "Absent classes": "Some classes had no held-out labels, so no promise covers them.",
    "Copies": "Copies of training images flatter the test results.",
    "Corrections": "Many labels were corrected. If nobody checked them, the promise may not hold.",
}


class Readiness(NamedTuple):
    """`reason` supports the `headline`. `cautions` are whole sentences."""

    headline: str
    tone: Tone
    reason: str
    cautions: list[str]


class Pledge(NamedTuple):
    """One promise in plain words, or several of a kind, and what the test made of it."""

    claim: str
    outcome: str
    tone: Tone


class Workload(NamedTuple):
    """Shares of the rows that a decision was tried on. They add up to 1."""

    rows: int
    right: float
    wrong: float
    review: float
    unfamiliar: float

    @property
    def answered(self) -> float:
        return self.right + self.wrong


def workload(inputs: ReportInputs) -> Workload | None:
    """On the test rows, or on the rows that set the threshold if there are no others."""
    if test := inputs.decision["test"]:
        rows, answered, error = test["n"], test["answered"], test["error"] or 0
        unfamiliar = test.get("unfamiliar", 0)
    elif answers := inputs.examples.answers:
        wrong = (answers.labels != inputs.outcomes.labels)[answers.accepted]
        rows, answered, unfamiliar = inputs.test.rows, answers.accepted.mean(), 0
        error = wrong.mean() if len(wrong) else 0
    else:
        return None
    review = max(0, round(1 - answered - unfamiliar, 12))
    return Workload(rows, answered * (1 - error), answered * error, review, unfamiliar)


def readiness(inputs: ReportInputs, findings: Sequence[Finding]) -> Readiness:
    """docs/report.md states these rules."""
    cautions = _cautions(inputs, findings)
    if obstacle := _obstacle(inputs, findings):
        return Readiness("Not ready", "bad", obstacle, cautions)
    share, noun = workload(inputs), inputs.noun
    reason = "It can make its promise."
    if share:
        reason = f"It answers {percent(share.answered)} of the {noun} by itself"
        reason += ", and a person reviews the rest." if share.answered < 1 else "."
    if cautions:
        return Readiness("Ready, with care", "caution", reason, cautions)
    return Readiness("Ready to use", "good", f"{reason} Its promise held on the test {noun}.", [])


def _binding(decision: _Entry) -> list[_Entry]:
    """Beside a promise about accepted answers, one about sets is of secondary interest."""
    promises = decision["promises"]
    return [entry for entry in promises if entry["kind"] != "coverage"] or promises


def _obstacle(inputs: ReportInputs, findings: Sequence[Finding]) -> str | None:
    decision, noun = inputs.decision, inputs.noun
    promises, share = _binding(decision), workload(inputs)
    if any(finding.topic == "Accuracy" and finding.tone == "bad" for finding in findings):
        return "It is no better than always giving the commonest answer."
    if any(entry["test"] and entry["test"]["broken"] for entry in promises):
        unlike = ", which are unlike those that it was made from" * bool(decision["shift"])
        return f"Its promise was broken on the test {noun}{unlike}."
    unmade = [Promise.from_dict(entry) for entry in promises if not entry["made"]]
    if len(unmade) == len(promises) or (unmade and share and not share.answered):
        return "It cannot make its promise, so a person must review every answer. " + _remedy(
            unmade
        )
    if decision["shift"]:
        return (
            f"The test {noun} are unlike those that its promise was made from, so the promise does "
            f"not cover them. Label some {noun} like them, and calibrate again."
        )
    if inputs.metrics.get("test_copies") and not inputs.metrics.get("test_without_copies"):
        return f"All the test {noun} have copies in training, so it has not really been tested."
    if share and share.answered < _HARDLY_ANY:
        return (
            f"To keep its promise it answers only {percent(share.answered)} of the {noun} by "
            "itself. Train it on more labels, or ask for a looser promise."
        )
    return None


def _remedy(unmade: Sequence[Promise]) -> str:
    if not unmade:
        return "Calibrate it with a target error."
    first = unmade[0]
    remedy = "More held-out labels would not help: it needs to be more accurate."
    if first.rows_needed:
        unit = "groups" if first.rows_in_groups else "labels"
        remedy = (
            f"It has {first.rows:,} held-out {unit}, and needs "
            f"{first.rows_fewest or first.rows_needed:,} or more, drawn at random."
        )
    if first.best_bound:
        remedy += f" It could promise now that {_lowered(first).claim}."
    return remedy


def _lowered(promise: Promise) -> Promise:
    return dataclasses.replace(promise, bound=promise.best_bound or promise.bound)


def _cautions(inputs: ReportInputs, findings: Sequence[Finding]) -> list[str]:
    decision, noun, share = inputs.decision, inputs.noun, workload(inputs)
    promises, cautions = _binding(decision), []
    outcomes = [entry["test"] for entry in promises if entry["test"]]
    if any(not outcome["kept"] and not outcome["broken"] for outcome in outcomes):
        cautions.append("The test missed the promise, but by no more than chance can explain.")
    if len({entry["made"] for entry in promises}) == 2:
        cautions.append("Only some of the promises that were asked for can be made.")
    if not decision["test"]:
        cautions.append(f"These {noun} set the threshold, and no others were left to test it.")
    elif inputs.has_small_test and any(entry["made"] for entry in promises):
        cautions.append(
            f"With {inputs.test.rows:,} test {noun}, the test figures are rough. The promise does "
            "not rest on them."
        )
    if share and _HARDLY_ANY <= share.answered < _UNDER_HALF:
        cautions.append(f"Most {noun} still need a person.")
    if inputs.metrics.get("shots", {}).get("suspected"):
        cautions.append(
            "Some photos seem to show one object from several sides. If so, name the groups, or "
            "the promise may be too hopeful."
        )
    return cautions + [
        _WEAKNESSES[finding.topic].format(answer=finding.answer)
        for finding in findings
        if finding.topic in _WEAKNESSES and finding.tone in ("caution", "bad")
    ]


def pledges(inputs: ReportInputs) -> list[Pledge]:
    """The promises of each class share a line for each outcome, since there can be a thousand."""
    alike: dict[tuple[Any, ...], list[_Entry]] = {}
    for entry in _binding(inputs.decision):
        alike.setdefault((entry["kind"], entry["bound"], *_outcome(entry)), []).append(entry)
    return [_pledge(entries, inputs.noun) for entries in alike.values()]


def _outcome(entry: _Entry) -> tuple[str, Tone]:
    if not entry["made"]:
        return "Cannot be promised.", "bad"
    if not entry["test"]:
        return "Promised, but not tested.", "plain"
    if entry["test"]["kept"]:
        return "Kept in the test.", "good"
    if entry["test"]["broken"]:
        return "Broken in the test.", "bad"
    return "Missed in the test, within chance.", "caution"


def _pledge(entries: Sequence[_Entry], noun: str) -> Pledge:
    promise, test = Promise.from_dict(entries[0]), entries[0]["test"]
    claim, (outcome, tone) = promise.claim, _outcome(entries[0])
    if len(entries) > 1:
        claim += f", and so for {listing([repr(entry['of_class']) for entry in entries[1:]])}"
    elif test and promise.kind == "cost":
        outcome = f"{outcome[:-1]}: {test['measured']:.3g} on {test['n']:,} {noun}."
    elif test:
        rows = "accepted answers" if promise.kind in ("error", "class_error") else noun
        outcome = f"{outcome[:-1]}: {percent(test['measured'])} of {test['n']:,} {rows}."
    return Pledge(f"{claim[0].upper()}{claim[1:]}.", outcome, tone)
