"""The verdict on a decision: each promise, and what the test set made of it."""

from collections.abc import Mapping
from typing import Any

from omada_jax.decision.promises import Promise, absence_warning
from omada_jax.reports.verdict.findings import Finding, Tone, percent

_Entry = Mapping[str, Any]
_CLASSES_NAMED = 5


def decision_findings(decision: _Entry, noun: str) -> list[Finding]:
    """`decision` is as in `metrics.json`. `noun` is what its test rows are."""
    entries, findings = decision["promises"], []
    by_class = [e for e in entries if e["kind"] == "coverage" and e["of_class"] is not None]
    by_answer = [e for e in entries if e["kind"] == "class_error"]
    for entry in entries:
        if entry not in by_class and entry not in by_answer:
            findings.append(_of_promise(entry, decision, noun))
    if by_answer:
        findings.append(_of_errors_by_answer(by_answer, decision, noun))
    if by_class:
        findings.append(_of_sets_by_class(by_class, decision))
    if absent := decision.get("absent_classes"):
        answer = "No promise covers them"
        findings.append(Finding("Absent classes", answer, absence_warning(absent), "caution"))
    if decision["test"] and "unfamiliar" in decision["test"]:
        findings.append(_familiarity(decision, noun))
    if decision["shift"]:
        answer = "It has shifted, so no promise covers it"
        findings.append(Finding("The test set", answer, decision["shift"], "bad"))
    return findings


def _status(outcome: _Entry | None) -> tuple[str, Tone]:
    if outcome is None:
        return "not tested", "plain"
    if outcome["kept"]:
        return "kept", "good"
    return ("broken", "bad") if outcome["broken"] else ("missed, within chance", "caution")


def _of_promise(entry: _Entry, decision: _Entry, noun: str) -> Finding:
    promise, outcome, test = Promise.from_dict(entry), entry["test"], decision["test"]
    topic = {
        "error": f"Threshold for {promise.share} errors",
        "miss": f"Missing at most {promise.share} of {promise.of_class!r}",
        "coverage": f"Sets with {promise.share} coverage",
        "cost": "Least expected cost",
    }[promise.kind]
    if not promise.made:
        answer = (
            "Too few labels to promise it" if promise.rows_needed else "No threshold gets there"
        )
        return Finding(topic, answer, promise.text, "caution" if promise.rows_needed else "bad")

    status, tone = _status(outcome)
    answer, seen = f"The promise was {status}", ""
    if promise.kind == "error":
        least = decision["accept_from"]
        rule = f"Answer when confidence is at least {least}" if least else "Answer every time"
        if least == 0 and test and test["answered"] < 1:
            rule = "Answer at any confidence"
        answer = f"{'Answer nothing' if least is None else rule}; the promise was {status}"
        if outcome:
            seen = (
                f"That answers {percent(test['answered'])} of {test['n']:,} test {noun}, and "
                f"{percent(outcome['measured'])} of those answers are wrong."
            )
        elif test:
            seen = f"None of the test {noun} is accepted."
    elif outcome:
        measured, of_all = outcome["measured"], f"{outcome['n']:,} test {noun}"
        seen = {
            "miss": f"Of its {of_all}, {percent(measured)} are missed. In all, "
            f"{percent(test['answered'])} are accepted.",
            "coverage": f"On {of_all} it is {percent(measured)}, with {test['set_size']:.2f} "
            "classes a set.",
            "cost": f"On {of_all} it is {measured:.3g}.",
        }[promise.kind]
    if not test:
        seen = f"No other {noun} are left to test it on: give validation data too."
    return Finding(topic, answer, f"{promise.text} {seen}".strip(), tone)


def _of_errors_by_answer(entries: list[_Entry], decision: _Entry, noun: str) -> Finding:
    def figures(entry: _Entry) -> str:
        promise, outcome = Promise.from_dict(entry), entry["test"]
        if not promise.made:
            best = (
                f"; {percent(promise.best_bound)} could be promised" if promise.best_bound else ""
            )
            why = "too few labels" if promise.rows_needed else "wrong too often"
            return f"{promise.of_class!r} ({why} for {promise.share}{best})"
        seen = f"{percent(outcome['measured'])} of {outcome['n']:,}" if outcome else "not tested"
        return f"{promise.of_class!r} ({promise.share} promised; {seen})"

    made, unmade = ([e for e in entries if e["made"] == wanted] for wanted in (True, False))
    made.sort(key=lambda e: (not e["test"]["broken"], e["test"]["kept"]) if e["test"] else (2, 2))
    status, tone = _status(made[0]["test"] if made else None)
    answer, detail = "None can be promised", []
    if made:
        answer = f"Promised for {len(made):,} of {len(entries):,} classes; the promise was {status}"
        detail.append(
            f"Each is promised {Promise.from_dict(made[0]).assurance}. Wrong among the accepted "
            f"test answers: {listing(list(map(figures, made)))}."
        )
    if unmade:
        detail.append(f"These answers always go to review: {listing(list(map(figures, unmade)))}.")
        tone = "bad" if tone == "bad" else "caution"
    if test := decision["test"]:
        detail.append(f"In all, {percent(test['answered'])} of the test {noun} are accepted.")
    return Finding("An error rate for each answer", answer, " ".join(detail), tone)


def _of_sets_by_class(entries: list[_Entry], decision: _Entry) -> Finding:
    first = Promise.from_dict(entries[0])
    how, share = "each " * (first.risk is not None) + first.assurance, first.share
    detail = (
        f"Promised {how}: whatever the true class, the set holds it at least {share} of the time. "
        f"A test set has {decision['test']['set_size']:.2f} classes."
    )
    tested = sorted((e for e in entries if e["test"]), key=lambda e: e["test"]["measured"])
    short = [e for e in tested if not e["test"]["kept"]]
    if short:
        figures = [f"{e['of_class']!r} ({percent(e['test']['measured'])})" for e in short]
        detail += f" These fell short: {listing(figures)}."
    if few := [e for e in entries if not e["made"]]:
        detail += (
            f" These have fewer than the {few[0]['rows_needed']:,} labels that it takes, and are "
            f"in every set: {listing([repr(e['of_class']) for e in few])}."
        )
    worst = max((e["test"] for e in short or tested), key=lambda o: o["broken"], default=None)
    status, tone = _status(worst)
    answer = f"The promise was {status}" if len(few) < len(entries) else "Too few labels"
    return Finding(f"Sets with {share} coverage of each class", answer, detail, tone)


def _familiarity(decision: _Entry, noun: str) -> Finding:
    own, foreign = decision["test"]["unfamiliar"], decision.get("ood_unfamiliar")
    answer = f"{percent(own)} of the test {noun} are turned away"
    detail = "`predict --decide` calls an image unfamiliar if it is unlike nearly all in training."
    tone: Tone = "plain"
    if foreign is not None:
        detail += f" It turns away {percent(foreign)} of the out-of-distribution {noun}."
        tone = "good" if foreign >= 0.95 else "caution"
    return Finding("Familiarity", answer, detail, "caution" if own > 0.1 else tone)


def listing(items: list[str]) -> str:
    more = len(items) - _CLASSES_NAMED
    return ", ".join(items[:_CLASSES_NAMED]) + (f" and {more:,} more" if more > 0 else "")
