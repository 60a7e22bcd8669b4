"""Whether a model is ready to use, for a reader who knows no statistics."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from omada_jax.decision.promises import Promise
from omada_jax.evaluation.resampling import exact_interval
from omada_jax.reports.inputs import ReportInputs
from omada_jax.reports.verdict.decision_findings import listing
from omada_jax.reports.verdict.findings import Finding, Tone, percent

_Entry = Mapping[str, Any]
# Below these shares of accepted answers, a model saves less than half the work, or hardly any.
_UNDER_HALF, _HARDLY_ANY = 0.5, 0.1
_FEW_ROWS = 300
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


class Accuracy(NamedTuple):
    """`constant` is that of always giving the commonest answer."""

    rows: int
    share: float
    interval: Sequence[float] | None
    constant: float


def rounded(share: float, rows: int) -> str:
    """A few rows do not justify a decimal."""
    if rows > _FEW_ROWS:
        return percent(share)
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def accuracy(inputs: ReportInputs) -> Accuracy:
    labels = np.concatenate([each.outcomes.labels for each in inputs.shown])
    rows, constant = len(labels), np.bincount(labels).max() / len(labels)
    if not inputs.pooled:
        interval = inputs.metrics.get("intervals", {}).get("accuracy")
        return Accuracy(rows, inputs.metrics["test"]["accuracy"], interval, constant)
    share = float(np.concatenate([each.outcomes.correct for each in inputs.shown]).mean())
    # The images of one object say little more than one of them does.
    count = inputs.test.rows + inputs.metrics.get("held_out", {}).get("groups", len(inputs.pooled))
    return Accuracy(rows, share, list(map(float, exact_interval(share * count, count))), constant)


def workload(inputs: ReportInputs) -> Workload:
    """On the test rows. Those that set the threshold join a small test set, or stand in for it."""
    counts, tried = np.zeros(4), inputs.shown
    if test := inputs.decision["test"]:
        answered, error, unfamiliar = (
            test["answered"],
            test["error"] or 0,
            test.get("unfamiliar", 0),
        )
        shares = answered * (1 - error), answered * error, 1 - answered - unfamiliar, unfamiliar
        counts, tried = np.rint(test["n"] * np.array(shares)), tried[1:]
    for each in tried:
        if answers := each.answers:
            is_wrong = answers.labels != each.outcomes.labels
            counts += np.bincount(np.where(answers.accepted, is_wrong, 2), minlength=4)
    return Workload(int(counts.sum()), *(counts / max(counts.sum(), 1)).tolist())


def readiness(inputs: ReportInputs, findings: Sequence[Finding]) -> Readiness:
    """docs/report.md states these rules."""
    cautions = _cautions(inputs, findings)
    if obstacle := _obstacle(inputs, findings):
        return Readiness("Not ready", "bad", obstacle, cautions)
    share, noun = workload(inputs), inputs.noun
    reason = f"It answers {rounded(share.answered, share.rows)} of the {noun} by itself"
    reason += ", and a person reviews the rest." if share.review or share.unfamiliar else "."
    if cautions:
        return Readiness("Ready, with care", "caution", reason, cautions)
    proof = f"Its promise held on the test {noun}."
    if inputs.pooled:
        proof = (
            f"Its promise rests on {len(inputs.pooled):,} {noun}, so confirm it with spot checks."
        )
    return Readiness("Ready to use", "good", f"{reason} {proof}", [])


def _binding(decision: _Entry) -> list[_Entry]:
    """Beside a promise about accepted answers, one about sets is of secondary interest."""
    promises = decision["promises"]
    return [entry for entry in promises if entry["kind"] != "coverage"] or promises


def _obstacle(inputs: ReportInputs, findings: Sequence[Finding]) -> str | None:
    decision, noun = inputs.decision, inputs.noun
    promises, share = _binding(decision), workload(inputs)
    is_useless = any(finding.topic == "Accuracy" and finding.tone == "bad" for finding in findings)
    if inputs.pooled:
        is_useless = (found := accuracy(inputs)).share <= found.constant
    if is_useless:
        return "It is no better than always giving the commonest answer."
    if any(entry["test"] and entry["test"]["broken"] for entry in promises):
        unlike = ", which are unlike those that it was made from" * bool(decision["shift"])
        return f"Its promise was broken on the test {noun}{unlike}."
    unmade = [Promise.from_dict(entry) for entry in promises if not entry["made"]]
    if len(unmade) == len(promises) or (unmade and not share.answered):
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
    if share.answered < _HARDLY_ANY:
        return (
            f"To keep its promise it answers only {share.answered:.0%} of the {noun} by itself. "
            "Train it on more labels, or ask for a looser promise."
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
    # In a test set that small, one mistake misses a promise, and findings on its mix are noise.
    outcomes = [entry["test"] for entry in promises if entry["test"] and not inputs.pooled]
    ignored = ("Accuracy", "Errors by answer") if inputs.pooled else ()
    if any(not outcome["kept"] and not outcome["broken"] for outcome in outcomes):
        cautions.append("The test missed the promise, but by no more than chance can explain.")
    if len({entry["made"] for entry in promises}) == 2:
        cautions.append("Only some of the promises that were asked for can be made.")
    if not decision["test"]:
        cautions.append(f"These {noun} set the threshold, and no others were left to test it.")
    elif inputs.has_small_test and not inputs.pooled and any(entry["made"] for entry in promises):
        cautions.append(
            f"With {inputs.test.rows:,} test {noun}, the test figures are rough. The promise does "
            "not rest on them."
        )
    if _HARDLY_ANY <= share.answered < _UNDER_HALF:
        cautions.append(f"Most {noun} still need a person.")
    if inputs.metrics.get("shots", {}).get("suspected"):
        cautions.append(
            "Some photos seem to show one object from several sides. If so, name the groups, or "
            "the promise may be too hopeful."
        )
    return cautions + [
        _WEAKNESSES[finding.topic].format(answer=finding.answer)
        for finding in findings
        if finding.topic in _WEAKNESSES.keys() - ignored and finding.tone in ("caution", "bad")
    ]


def pledges(inputs: ReportInputs) -> list[Pledge]:
    """The promises of each class share a line for each outcome, since there can be a thousand."""
    alike: dict[tuple[Any, ...], list[_Entry]] = {}
    for entry in _binding(inputs.decision):
        alike.setdefault((entry["kind"], entry["bound"], *_outcome(entry, inputs)), []).append(
            entry
        )
    return [_pledge(entries, inputs) for entries in alike.values()]


def _outcome(entry: _Entry, inputs: ReportInputs) -> tuple[str, Tone]:
    if not entry["made"]:
        return "Cannot be promised.", "bad"
    if inputs.pooled and not (entry["test"] and entry["test"]["broken"]):
        return (
            f"Promised from the held-out {inputs.noun}; the test set is too small to judge.",
            "good",
        )
    if not entry["test"]:
        return "Promised, but not tested.", "plain"
    if entry["test"]["kept"]:
        return "Kept in the test.", "good"
    if entry["test"]["broken"]:
        return "Broken in the test.", "bad"
    return "Missed in the test, within chance.", "caution"


def _pledge(entries: Sequence[_Entry], inputs: ReportInputs) -> Pledge:
    promise, noun = Promise.from_dict(entries[0]), inputs.noun
    test = None if inputs.pooled else entries[0]["test"]
    claim, (outcome, tone) = promise.claim, _outcome(entries[0], inputs)
    if len(entries) > 1:
        claim += f", and so for {listing([repr(entry['of_class']) for entry in entries[1:]])}"
    elif test and promise.kind == "cost":
        outcome = f"{outcome[:-1]}: {test['measured']:.3g} on {test['n']:,} {noun}."
    elif test:
        rows = "accepted answers" if promise.kind in ("error", "class_error") else noun
        outcome = f"{outcome[:-1]}: {percent(test['measured'])} of {test['n']:,} {rows}."
    return Pledge(f"{claim[0].upper()}{claim[1:]}.", outcome, tone)
