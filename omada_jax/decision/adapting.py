"""A decision for a batch's own mix of classes, from its unlabelled predictions."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from omada_jax.decision import calibrators, fitting
from omada_jax.decision.class_shares import likeliest_shares, share_intervals
from omada_jax.decision.decision import Decision
from omada_jax.decision.drift import Usual
from omada_jax.decision.kept_rows import KeptRows
from omada_jax.decision.request import asked_of, make_request
from omada_jax.errors import UserError
from omada_jax.evaluation.pooling import softmax

_FEWEST_ROWS, _ROWS_A_CLASS = 100, 10
# The thinned rows may fall short of the mix by this share, or one rare class would thin them all.
_SHORTFALL = 0.01
# Rows were kept in float32, and a probability that equals a threshold must stay above it.
_ROUNDING = 1 - 1e-5
_TINY = 1e-12
_logger = logging.getLogger(__name__)


class Adaptation(NamedTuple):
    """Unless it `is_made`, `decision` is the one that was given."""

    decision: Decision
    shares: np.ndarray | None = None
    intervals: np.ndarray | None = None
    is_made: bool = False

    @property
    def fields(self) -> dict[str, Any]:
        """For `Answers`."""
        names = ("class_shares", "class_share_intervals", "adapted")
        return dict(zip(names, self[1:], strict=True))


def kept_rows_of(decision: Decision) -> KeptRows:
    if not decision.kept_rows:
        raise UserError(
            "Adapting needs the held-out rows that decisions keep since release 0.6.0, and this "
            "one has none. Fit it again: `omada calibrate HELD_OUT --out decision.json`; for a "
            "bundle, `omada calibrate BUNDLE --data LABELLED_IMAGES --out BUNDLE`; for a run, "
            "delete its decision.json and run its command again, which trains nothing."
        )
    return KeptRows.from_dict(decision.kept_rows, len(decision.class_names))


def adapted(decision: Decision, log_probs: np.ndarray) -> Adaptation:
    """For a batch's pooled log-probabilities. If it leaves the decision alone, it warns."""
    kept, (rows, classes) = kept_rows_of(decision), log_probs.shape
    if rows < (fewest := max(_FEWEST_ROWS, _ROWS_A_CLASS * classes)):
        _leave_alone(f"{rows:,} rows are too few to estimate the mix of classes; it takes {fewest}")
        return Adaptation(decision)
    if len(kept.labels) < _ROWS_A_CLASS * classes:
        _leave_alone(f"its {len(kept.labels):,} held-out rows are too few for {classes} classes")
        return Adaptation(decision)

    # The estimate is only as good as each class's calibration (Alexandari and others, 2020).
    kind = "vector" if decision.calibrator.kind == "vector" else "bias"
    calibrator, held_out = calibrators.choose(kept.log_probs, kept.labels, [kind], kept.groups)
    prior = calibrator(kept.log_probs).mean(axis=0) + _TINY
    shares = likeliest_shares(calibrator(log_probs), prior / prior.sum())
    intervals = share_intervals(shares, rows, held_out, kept.labels, kept.groups)
    # Half a row for each class, so that one which the batch seems to lack can still be answered.
    change = np.log((shares + 0.5 / rows) / prior)
    calibrator = calibrator._replace(bias=calibrator.bias + change)
    with np.errstate(divide="ignore"):
        held_out = softmax(np.log(held_out) + change)

    typical = _thinned(kept.labels, shares)
    figures = {
        "confident": calibrator(kept.log_probs).max(axis=1),
        "familiar": kept.familiarity if "familiar" in decision.usual else None,
    }
    groups = kept.groups[typical]
    usual = {k: Usual.of(v[typical], groups) for k, v in figures.items() if v is not None}
    made = fitting.with_thresholds(
        dataclasses.replace(decision, calibrator=calibrator, usual=usual),
        make_request(decision.class_names, **asked_of(decision)),
        held_out,
        *kept[1:],
        typical,
    )
    held = {promise.claim for promise in decision.promises if promise.made}
    # An answer's own promise may lapse, since a class that has become rare leaves few such rows.
    lost = [p for p in made.promises if not p.made and p.claim in held and p.kind != "class_error"]
    if not len(typical) or any(promise.rows_needed for promise in lost):
        _leave_alone(
            f"only {len(typical):,} of its held-out rows make up this mix of classes, which is too "
            "few for its promises. They are not assured for this batch: label some rows like "
            "these, and calibrate again"
        )
        return Adaptation(decision, shares, intervals)
    flag_from = {number: least * _ROUNDING for number, least in made.flag_from.items()}
    set_from = None if made.set_from is None else made.set_from * _ROUNDING
    made = dataclasses.replace(made, flag_from=flag_from, set_from=set_from)
    for warning in made.warnings:
        if warning not in decision.warnings:
            _logger.warning("For this mix of classes: %s", warning)
    return Adaptation(made, shares, intervals, is_made=True)


def _leave_alone(reason: str) -> None:
    _logger.warning("The decision is not adapted: %s.", reason)


def _thinned(labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As many rows as possible, drawn at random, whose classes have about these shares."""
    counts = np.bincount(labels, minlength=len(shares))
    totals = np.arange(len(labels) + 1)
    lacking = np.maximum(totals[:, None] * shares - counts, 0).sum(axis=1)
    wanted = np.rint(totals[lacking <= _SHORTFALL * totals].max() * shares).astype(int)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    return np.sort(
        np.concatenate([shuffled[labels[shuffled] == k][:n] for k, n in enumerate(wanted)])
    )
