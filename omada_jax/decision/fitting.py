"""From held-out predictions and a request to a decision."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.decision import bounds, calibrators
from omada_jax.decision.decision import Answers, Decision
from omada_jax.decision.drift import Tails, Usual
from omada_jax.decision.familiarity import familiar_from
from omada_jax.decision.kept_rows import KeptRows
from omada_jax.decision.promises import Kind, Promise
from omada_jax.decision.request import MissRates, Request, make_request
from omada_jax.evaluation.declared import declared, names_of_classes
from omada_jax.evaluation.grouped_rows import count_groups, group_numbers
from omada_jax.evaluation.input_warnings import input_warnings
from omada_jax.evaluation.predictions import Predictions

# The bounds are exact for rows that chose nothing else. These rows also choose the calibrator, and
# in a run the model, so they spend only this share of the risk.
RISK_SPENT = 0.7
# Keeps a probability that equals a threshold above it, in whatever order a runtime adds up.
_ROUNDING = 1 - 1e-9
_ALL = slice(None)
_logger = logging.getLogger(__name__)


def calibrate(
    labels: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    target_error: float | None = None,
    risk: float = 0.1,
    coverage: float | None = None,
    per_class: bool = False,
    strict_coverage: bool = False,
    max_miss: MissRates | None = None,
    costs: Any = None,
    calibrator: str = "auto",
    groups: ArrayLike | None = None,
    class_error: MissRates | float | None = None,
) -> Decision:
    """Fits a decision to predictions for labelled rows that the model did not train on.

    The arguments are the flags of `omada calibrate`. `max_miss` maps classes to rates, and `costs`
    is [true class, answer] or a file. With `class_names`, labels may be names. Rows that share a
    value of `groups` show one object, and count once.
    """
    held_out = declared("", logits, probs, labels, class_names).grouped(groups)
    request = make_request(
        names_of_classes(class_names, held_out.classes),
        target_error=target_error,
        risk=risk,
        coverage=coverage,
        per_class=per_class,
        strict_coverage=strict_coverage,
        max_miss=max_miss,
        costs=costs,
        calibrator=calibrator,
        class_error=class_error,
    )
    return fit_and_warn(held_out, request)


def fit_and_warn(held_out: Predictions, request: Request) -> Decision:
    given = (calibrators.log_probabilities(held_out), held_out.drawn_labels())
    decision = fit(*given, request, groups=held_out.groups)
    for warning in [*input_warnings(held_out, "held-out"), *decision.warnings]:
        _logger.warning("%s", warning)
    return decision


def fit(
    log_probs: np.ndarray,
    labels: np.ndarray,
    request: Request,
    familiarity: np.ndarray | None = None,
    usual_familiarity: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    usual_groups: np.ndarray | None = None,
    with_logit: bool = False,
) -> Decision:
    """`usual_familiarity` may have more images than the held-out rows, since it needs no labels.

    Rows that share a value of `groups` show one object, and count once. `usual_groups` are the
    same for `usual_familiarity`, and `with_logit` says that the top logit has corrected it.
    """
    groups = group_numbers(groups, len(labels))
    calibrator, probabilities = calibrators.choose(log_probs, labels, request.calibrators, groups)
    usual, least = {"confident": Usual.of(calibrator(log_probs).max(axis=1), groups)}, None
    if usual_familiarity is not None and len(usual_familiarity):
        usual["familiar"] = Usual.of(usual_familiarity, usual_groups)
        least = familiar_from(usual_familiarity, usual_groups, with_logit)
    absent = np.setdiff1d(range(len(request.class_names)), labels) if len(labels) else ()
    unbounded = Decision(
        request.class_names,
        calibrator,
        familiar_from=least,
        usual=usual,
        absent_classes=tuple(request.class_names[number] for number in absent),
        kept_rows=KeptRows(log_probs, labels, groups, familiarity).sample().to_dict(),
    )
    return with_thresholds(unbounded, request, probabilities, labels, groups, familiarity)


def with_thresholds(
    decision: Decision,
    request: Request,
    probabilities: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    familiarity: np.ndarray | None,
    typical: np.ndarray | slice = _ALL,
) -> Decision:
    """Sets them on calibrated rows, of which the `typical` ones have the expected mix of classes.

    A promise about one true class holds for any mix, and so rests on all the rows of that class.
    """
    of_truth = probabilities[np.arange(len(labels)), labels]
    flag_from, misses = _flags(of_truth, labels, groups, request)
    rows = _ALL if request.per_class else typical
    set_from, coverages = _sets(of_truth[rows], labels[rows], groups[rows], request)
    decision = dataclasses.replace(
        decision,
        costs=request.costs,
        flag_from=flag_from,
        set_from=set_from,
        accept_from=0.0 if all(promise.made for promise in misses) else None,
        needs_single_set=set_from is not None
        and request.target_error is None
        and not request.class_error,
        fills_sets=True,
        accept_class_from={},
    )
    probabilities, labels, groups = probabilities[typical], labels[typical], groups[typical]
    if familiarity is not None:
        familiarity = familiarity[typical]
        tails = (Tails.of(familiarity, probabilities, groups), *decision.tails[1:])
        decision = dataclasses.replace(decision, tails=tails)

    def before_threshold() -> Answers:
        open_to_all = dataclasses.replace(decision, accept_from=0.0)
        return open_to_all.on_calibrated(probabilities, familiarity)

    promises = [*misses, *coverages]
    if request.class_error:
        thresholds, by_answer = _class_thresholds(before_threshold(), labels, groups, request)
        decision = dataclasses.replace(decision, accept_class_from=thresholds)
        promises = [*by_answer, *promises]
    if request.target_error is not None:
        promise = _promise("error", request.target_error, request.risk, groups)
        threshold, promise = _threshold(before_threshold(), labels, groups, promise)
        promises.insert(0, promise)
        if decision.accept_from is not None:
            decision = dataclasses.replace(decision, accept_from=threshold)
    if (table := request.costs) is not None:
        paid = costs_paid(table, decision.on_calibrated(probabilities, familiarity), labels)
        risk = RISK_SPENT * request.risk
        bound = bounds.highest_mean(paid, table.min(), table.max(), risk, groups)
        promises.append(_promise("cost", float(bound), request.risk, groups))
    return dataclasses.replace(decision, promises=tuple(promises))


def threshold_alone(
    confidence: np.ndarray,
    correct: np.ndarray,
    target_error: float,
    groups: np.ndarray | None = None,
) -> Decision:
    """For confidences as they are. Its one class stands for whatever was answered."""
    request = Request(("answer",), target_error)
    plain = calibrators.Calibrator("none", np.ones(1), np.zeros(1))
    decision = Decision(
        request.class_names, plain, usual={"confident": Usual.of(confidence, groups)}
    )
    answers = decision.on_calibrated(confidence[:, None], None)
    groups = group_numbers(groups, len(correct))
    promise = _promise("error", target_error, request.risk, groups)
    least, promise = _threshold(answers, 1 - correct, groups, promise)
    return dataclasses.replace(decision, accept_from=least, promises=(promise,))


def costs_paid(table: np.ndarray, answers: Answers, labels: np.ndarray) -> np.ndarray:
    """A row that is not accepted costs a review if the table prices that, or else its label."""
    prices_review = table.shape[1] > len(table)
    return table[labels, np.where(prices_review & ~answers.accepted, -1, answers.labels)]


def _promise(
    kind: Kind, bound: float, risk: float | None, groups: np.ndarray, of_class: str | None = None
) -> Promise:
    count = count_groups(groups, rows := len(groups))
    return Promise(
        kind, bound, risk, count, of_class, rows_in_groups=rows if count < rows else None
    )


def _class_thresholds(
    answers: Answers, labels: np.ndarray, groups: np.ndarray, request: Request
) -> tuple[dict[int, float | None], list[Promise]]:
    thresholds, promises = {}, []
    for number, rate in sorted(request.class_error.items()):
        own, name = answers.labels == number, request.class_names[number]
        promise = _promise("class_error", rate, request.risk, groups[own], name)
        among = dataclasses.replace(answers, accepted=answers.accepted & own)
        thresholds[number], promise = _threshold(among, labels, groups, promise)
        promises.append(promise)
    return thresholds, promises


def _threshold(
    answers: Answers, labels: np.ndarray, groups: np.ndarray, promise: Promise
) -> tuple[float | None, Promise]:
    """Among the rows that no other rule turns away."""
    assert promise.risk is not None
    rows = answers.accepted
    given = (answers.confidence[rows], (answers.labels == labels)[rows])
    rate, risk = promise.bound, RISK_SPENT * promise.risk
    threshold_at = bounds.error_thresholds(*given, risk, groups[rows])
    if (threshold := threshold_at(rate)) is not None:
        return threshold, promise
    counted = count_groups(groups[rows], rows.sum()) / promise.rows if rows.any() else 1
    fewest, likely, most = (
        needed and bounds.rounded_up(needed / counted)
        for needed in bounds.range_for_a_threshold(*given, rate, risk, groups[rows])
    )
    best = bounds.best_rate(lambda at: threshold_at(at) is not None, rate)
    return None, dataclasses.replace(
        promise,
        made=False,
        rows_needed=likely or fewest,
        rows_fewest=fewest,
        rows_most=most,
        best_bound=best,
    )


def _flags(
    of_truth: np.ndarray, labels: np.ndarray, groups: np.ndarray, request: Request
) -> tuple[dict[int, float], list[Promise]]:
    flag_from, promises = {}, []
    for number, rate in request.max_miss.items():
        own, name = labels == number, request.class_names[number]
        promise = _promise("miss", rate, request.risk, groups[own], name)
        least, promise = _floor(of_truth[own], groups[own], rate, promise)
        promises.append(promise)
        if promise.made:
            flag_from[number] = least
    return flag_from, promises


def _sets(
    of_truth: np.ndarray, labels: np.ndarray, groups: np.ndarray, request: Request
) -> tuple[np.ndarray | None, list[Promise]]:
    """Sets of the classes above a probability, which are the smallest for their coverage."""
    if (coverage := request.coverage) is None:
        return None, []
    parts: list[tuple[str | None, np.ndarray]] = [(None, np.arange(len(labels)))]
    if request.per_class:
        parts = [(name, np.flatnonzero(labels == n)) for n, name in enumerate(request.class_names)]
    risk = request.risk if request.strict_coverage else None
    floors = [
        _floor(
            of_truth[own],
            groups[own],
            1 - coverage,
            _promise("coverage", coverage, risk, groups[own], name),
        )
        for name, own in parts
    ]
    set_from = np.resize([least for least, _ in floors], len(request.class_names))
    return set_from, [promise for _, promise in floors]


def _floor(
    values: np.ndarray, groups: np.ndarray, rate: float, promise: Promise
) -> tuple[float, Promise]:
    """The probability that a true class falls below at most at `rate`, or 0 if rows are too few."""
    if promise.risk is None:
        floor = functools.partial(bounds.floor_on_average, values, groups=groups)
        needed = math.ceil(1 / rate - 1 - 1e-9)
    else:
        risk = RISK_SPENT * promise.risk
        floor = functools.partial(bounds.floor_at_risk, values, risk=risk, groups=groups)
        needed = bounds.fewest_rows(rate, risk)
    if (least := floor(rate)) is not None:
        return least * _ROUNDING, promise
    best = bounds.best_rate(lambda at: floor(at) is not None, rate)
    best = round(1 - best, 3) if best and promise.kind == "coverage" else best
    return 0.0, dataclasses.replace(
        promise, made=False, rows_needed=max(needed, 1), best_bound=best
    )
