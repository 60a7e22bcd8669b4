"""Calibrators. Each is a scale and a bias for every class, on the pooled log-probabilities."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize, special

from omada_jax.decision.rule import Calibrator as Calibrator
from omada_jax.evaluation.grouped_rows import group_numbers
from omada_jax.evaluation.outcomes import IMPOSSIBLE_NLL
from omada_jax.evaluation.predictions import Predictions
from omada_jax.evaluation.temperature import fit_temperature

_FOLDS = 5
# A sample of this many rows, or of this many scores, settles a calibrator.
_MOST_ROWS, _MOST_SCORES = 20_000, 1_000_000
# With fewer rows a class than this, a parameter for each would be noise.
_ROWS_A_CLASS = 10
# Precisions of the normal priors on the biases, and on each class's relative scale.
_BIASES, _SCALES = 1.0, 10.0
_LEAST_SCALE = 0.01
# A class with fewer rows than this gets no parameters of its own. One that has none, where the
# model expects this many, was left out of the calibration set.
_FEW_ROWS = 5
# Stands in for the logarithm of zero at any scale.
_NEVER = -1e6


def log_probabilities(predictions: Predictions) -> np.ndarray:
    """What calibrators take. A probability of zero becomes one too small to matter."""
    values = predictions.log_pooled()
    return (
        values
        if np.isfinite(values.min(initial=0))
        else np.nan_to_num(values, neginf=-IMPOSSIBLE_NLL)
    )


def _none(log_probs: np.ndarray, labels: np.ndarray) -> Calibrator:
    return Calibrator("none", np.ones(log_probs.shape[1]), np.zeros(log_probs.shape[1]))


def _temperature(log_probs: np.ndarray, labels: np.ndarray) -> Calibrator:
    temperature, classes = fit_temperature(Predictions(log_probs, labels))[0], log_probs.shape[1]
    return Calibrator("temperature", np.full(classes, 1 / temperature), np.zeros(classes))


def _bias(log_probs: np.ndarray, labels: np.ndarray) -> Calibrator:
    return Calibrator("bias", *_by_class(log_probs, labels, own_scales=False))


def _vector(log_probs: np.ndarray, labels: np.ndarray) -> Calibrator:
    return Calibrator("vector", *_by_class(log_probs, labels, own_scales=True))


# From the simplest to the most flexible.
CALIBRATORS: dict[str, Callable[[np.ndarray, np.ndarray], Calibrator]] = {
    "none": _none,
    "temperature": _temperature,
    "bias": _bias,
    "vector": _vector,
}
SHARED_BY_CLASSES = ("none", "temperature")


def choose(
    log_probs: np.ndarray,
    labels: np.ndarray,
    kinds: Sequence[str],
    groups: np.ndarray | None = None,
) -> tuple[Calibrator, np.ndarray]:
    """The simplest of `kinds` within a standard error of the best, and each row's probabilities.

    Where each class has parameters of its own, a row's probabilities come from a fit without it
    and without the other rows of its group.
    """
    rows, classes = log_probs.shape
    # No calibrator can lift a probability of zero, so such a row would only flatten the others.
    usable = np.flatnonzero(log_probs[np.arange(rows), labels] != -IMPOSSIBLE_NLL)
    if len(usable) < 2 * _FOLDS:
        return (none := _none(log_probs, labels)), none(log_probs)
    size = min(_MOST_ROWS, max(_MOST_SCORES // classes, _ROWS_A_CLASS * classes))
    sample = np.random.default_rng(0).permutation(usable)[:size]
    # Folds would part rows that tie, and a threshold could then fall inside such a group.
    is_coarse = len(np.unique(log_probs[sample].max(axis=1))) < len(sample) / 10
    numbers = group_numbers(groups, rows)[sample]
    first = np.unique(numbers, return_index=True)[1]
    if is_coarse or len(first) < _ROWS_A_CLASS * classes:
        kinds = [kind for kind in kinds if kind in SHARED_BY_CLASSES] or kinds
    # The model is not wrong to expect a class that the calibration set left out.
    is_absent = np.bincount(labels[sample], minlength=classes) == 0
    left_out = is_absent & (np.exp(log_probs[sample]).sum(axis=0) > _FEW_ROWS)

    def given(on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(left_out, _NEVER, log_probs[on]), labels[on]

    if len(kinds) == 1 and kinds[0] in SHARED_BY_CLASSES:
        return (only := CALIBRATORS[kinds[0]](*given(np.sort(sample)))), only(log_probs)
    # Too few groups to fill the folds promise nothing anyway, and their rows are dealt out.
    folds = np.array_split(sample, _FOLDS)
    if _FOLDS <= len(first) < len(sample):
        dealt = np.array_split(numbers[np.sort(first)], _FOLDS)
        folds = [sample[np.isin(numbers, own)] for own in dealt]
    rests = [np.setdiff1d(sample, fold) for fold in folds]
    fits = {kind: [CALIBRATORS[kind](*given(rest)) for rest in rests] for kind in kinds}

    def out_of_fold(kind: str, loss: Callable[..., np.ndarray]) -> np.ndarray:
        pairs = zip(fits[kind], folds, strict=True)
        return np.concatenate([loss(fit, *given(fold)) for fit, fold in pairs])

    # A few tiny probabilities, such as clipped zeros, can rule the NLL at the cost of all others.
    plain = _none(log_probs, labels).squared_errors(*given(sample))
    harmless = [
        k for k in kinds if _within_noise(out_of_fold(k, Calibrator.squared_errors) - plain)
    ]
    losses = {kind: out_of_fold(kind, Calibrator.losses) for kind in harmless or kinds}
    best = min(losses.values(), key=np.mean)
    kind = next(k for k in losses if _within_noise(losses[k] - best))
    chosen = CALIBRATORS[kind](*given(np.sort(sample)))
    probabilities = chosen(log_probs)
    if kind not in SHARED_BY_CLASSES:
        for fit, fold in zip(fits[kind], folds, strict=True):
            probabilities[fold] = fit(log_probs[fold])
    return chosen, probabilities


def _within_noise(differences: np.ndarray) -> bool:
    return differences.mean() <= differences.std() / math.sqrt(len(differences))


def _by_class(
    log_probs: np.ndarray, labels: np.ndarray, own_scales: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fitted among the classes that have enough rows. The others get their mean scale, no bias."""
    enough = np.bincount(labels, minlength=log_probs.shape[1]) >= _FEW_ROWS
    if (count := int(enough.sum())) < 2:
        return _temperature(log_probs, labels)[1:]
    rows = enough[labels]
    among = special.log_softmax(log_probs[rows][:, enough], axis=1)
    found = _likeliest(among, np.cumsum(enough)[labels[rows]] - 1, count if own_scales else 1)
    scale, bias = np.full(len(enough), found[0].mean()), np.zeros(len(enough))
    scale[enough], bias[enough] = found
    return scale, bias


def _likeliest(
    log_probs: np.ndarray, labels: np.ndarray, scales: int
) -> tuple[np.ndarray, np.ndarray]:
    """A bias for each class, and one scale or one for each, as multiples of the temperature's."""
    rows, classes = log_probs.shape
    unit = _temperature(log_probs, labels).scale
    scaled, truth = log_probs * unit, (np.arange(rows), labels)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = values[:scales], values[scales:]
        calibrated = special.log_softmax(scaled * scale + bias, axis=1)
        errors = np.exp(calibrated)
        errors[truth] -= 1
        slopes = np.einsum("nk,nk->k", errors, scaled).reshape(scales, -1).sum(axis=1)
        pull = np.append(_SCALES * (scale - scale.mean()), _BIASES * bias)
        loss = pull @ values / 2 - calibrated[truth].sum()
        return loss / rows, (np.append(slopes, errors.sum(axis=0)) + pull) / rows

    found = optimize.minimize(
        loss_and_gradient,
        np.append(np.ones(scales), np.zeros(classes)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(_LEAST_SCALE, 1 / _LEAST_SCALE)] * scales + [(None, None)] * classes,
        options={"ftol": 1e-8, "maxiter": 200},
    )
    return unit * found.x[:scales], found.x[scales:]
