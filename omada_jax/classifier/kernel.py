"""The kernel head, fitted in closed form. Every image both trains it and is predicted unseen.

Each group of features gets a kernel ridge regression on one-hot labels, whose leave-one-out
scores have a closed form. A weight for each group and a bias for each class turn those scores into
logits. Past `MOST_LANDMARKS` images, a sample of them spans the kernel, and the cost is linear.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from omada_jax.classifier import propagation

MOST_LANDMARKS = 4096
RIDGES = (0.01, 0.1, 1.0)
_ROWS_TO_CHOOSE_ON = 1024
_ROWS_AT_ONCE = 2048
_FOLDS = 5
# Leaving a group out costs the cube of its size. With a larger one, the groups go into folds.
_LARGEST_LEFT_OUT = 512
# The weights and biases are few, and this many scores settle them.
_MOST_SCORES = 300_000
# Precisions of the normal priors on the weights' differences, on their sum and on the biases.
_DIFFERENCES, _SUM, _BIASES = 0.2, 0.002, 3.0
_JITTER = 1e-3
# How far each optional part must lower the held-out loss, summed over the rows, to be used.
_LEAST_GAIN = 2.0

# For some rows, one group's standardised features at unit length.
Unit = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    params: dict[str, np.ndarray]  # Those of `KernelHead`.
    held_out: np.ndarray  # Each row's logits, from a head that did not see its label.
    choices: dict[str, Any]
    other_weights: np.ndarray = np.zeros(0)  # Of `other_scores`, which `params` leave out.


def fit(
    units: Sequence[Unit],
    labels: np.ndarray,
    identities: np.ndarray,
    num_classes: int,
    landmarks: int,
    seed: int = 0,
    balanced: bool = False,
    advance: Callable[[], object] = lambda: None,
    together: np.ndarray | None = None,
    other_scores: Sequence[np.ndarray] = (),
    optional: int = 0,
    unlabelled: Sequence[np.ndarray] = (),
) -> Fit:
    """`labels` may be soft. `advance` follows each group of features.

    Rows of one identity are copies, and count as one. Rows that belong `together`, as one
    patient's do, are left out together. `other_scores` are another model's for each row unseen,
    and are weighed as a kernel's are. Of the kernels and these, the last `optional` get a weight
    only if they clearly lower the held-out loss. So do `unlabelled` images, given as unit features
    for the first kernels; `landmarks` must then leave a place for each.
    """
    _, first, of_row = np.unique(identities, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    rows, of_row = first[order], np.argsort(order)[of_row]
    shares = np.zeros((len(rows), num_classes), np.float32)
    if labels.ndim == 1:
        np.add.at(shares, (of_row, labels), 1)
    else:
        np.add.at(shares, of_row, labels)
    shares /= shares.sum(axis=1, keepdims=True)
    targets, few = shares - np.float32(1 / num_classes), slice(_ROWS_TO_CHOOSE_ON)
    groups = np.arange(len(rows))
    if together is not None:
        names, of_group = np.unique(together[rows], return_inverse=True)
        groups = np.random.default_rng(seed).permutation(len(names))[of_group]
    folds, in_folds = groups % _FOLDS, np.bincount(groups).max() > _LARGEST_LEFT_OUT

    # Once a class's only group is left out, nothing could predict it. Such rows would teach that
    # no score can be trusted, so they have no say in the weights.
    holders = np.unique(np.stack([shares.argmax(axis=1), groups]), axis=1)[0]
    judged = shares * (np.bincount(holders, minlength=num_classes) > 1)[shares.argmax(axis=1), None]

    def solve(unit: Unit, part: np.ndarray, ridge: float) -> tuple[np.ndarray, ...]:
        points = unit(rows[part[:landmarks]])
        given = (points, targets[part], ridge, None if in_folds else groups[part])
        if len(part) <= landmarks:
            return points, *exact(*given)
        return points, *with_landmarks(unit, rows[part], *given)

    def by_folds(unit: Unit, part: np.ndarray, ridge: float) -> np.ndarray:
        unseen = np.zeros((len(part), num_classes), np.float32)
        for fold in np.unique(folds[part]) if np.ptp(folds[part]) else ():
            points, own, _ = solve(unit, part[folds[part] != fold], ridge)
            out = np.flatnonzero(folds[part] == fold)
            for some in np.array_split(out, -(-len(out) // _ROWS_AT_ONCE)):
                unseen[some] = _kernel(unit(rows[part[some]]), points) @ own
        return unseen

    losses, everyone = {}, np.arange(len(rows))
    # The landmarks of a group that is left out still help to fit the other rows. Under a small
    # ridge they grow large, and the group is predicted far worse than a new one would be.
    is_fragile = len(rows) > landmarks and groups.max() + 1 < len(rows)
    for ridge in RIDGES[1:] if is_fragile else RIDGES:
        scores = np.stack(
            [
                by_folds(unit, everyone[few], ridge)
                if in_folds
                else solve(unit, everyone[few], ridge)[2]
                for unit in units
            ]
        )
        losses[ridge] = _combine(scores, judged[few]).loss
    ridge = min(losses, key=losses.__getitem__)

    params, coefficients = {}, []
    scores = np.empty((len(units) + len(other_scores), *targets.shape), np.float32)
    for number, other in enumerate(other_scores, len(units)):
        scores[number] = other[rows]
    spare = ((0, max(0, landmarks - len(rows))), (0, 0))  # Copies leave some places empty.
    for number, unit in enumerate(units):
        points, own, scores[number] = solve(unit, everyone, ridge)
        if in_folds:
            scores[number] = by_folds(unit, everyone, ridge)
        params[f"landmarks{number}"] = np.ascontiguousarray(np.pad(points, spare).T)
        coefficients.append(np.pad(own, spare))
        advance()

    whole, held_out = _combine(scores, judged), np.empty_like(targets)
    weights = whole.weights
    if optional:
        without = _combine(scores[:-optional], judged)
        if without.loss < whole.loss + _LEAST_GAIN * optional:
            whole, scores = without, scores[:-optional]
            weights = np.pad(whole.weights, (0, optional))
    coefficients = [weights[n] * own for n, own in enumerate(coefficients)]
    choices: dict[str, Any] = {"ridge": ridge, "landmarks": len(points)}
    if len(unlabelled) and (mix := weights[: len(unlabelled)]).any():
        both = [np.vstack([unit(rows), own]) for unit, own in zip(units, unlabelled, strict=False)]
        spread = propagation.spread(both, mix, shares, groups)
        # The kernels keep their proportions, and vote as one beside it.
        as_one = np.einsum("g,gnc->nc", whole.weights / mix.sum(), scores)
        voters = np.stack([as_one, spread.unseen])
        is_used = (pair := _combine(voters, judged)).loss + _LEAST_GAIN < whole.loss
        choices["unlabelled"] = len(unlabelled[0]) * is_used
        if is_used:
            whole, scores, (kept, added) = pair, voters, pair.weights / mix.sum()
            coefficients, weights = [kept * own for own in coefficients], kept * weights
            for number, own in enumerate(both):
                params[f"landmarks{number}"][:, : len(own)] = own.T
                coefficients[number][: len(own)] += added * mix[number] * spread.coefficients
    for fold in range(_FOLDS):
        out = np.arange(len(rows)) % _FOLDS == fold
        held_out[out] = _combine(scores[:, ~out], judged[~out], whole).logits(scores[:, out])
    # By Bayes' rule, this gives the probabilities that equally common classes would have.
    counts = shares.sum(axis=0)
    offset = -np.log(np.where(counts > 0, counts, counts.max()) / counts.max()) * balanced
    params |= {f"weights{n}": own for n, own in enumerate(coefficients)}
    params["bias"] = whole.biases + offset
    choices["group_weights"] = weights.round(3).tolist()
    params = {name: array.astype(np.float32, copy=False) for name, array in params.items()}
    return Fit(params, (held_out + offset)[of_row], choices, weights[len(units) :])


def exact(
    points: np.ndarray, targets: np.ndarray, ridge: float, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and each row's prediction from a fit without it and its group."""
    root = _inverse_root(_kernel(points, points), ridge)
    coefficients = root.T @ (root @ targets)
    errors = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    for group in _shared(groups):
        errors[group] = np.linalg.solve(root[:, group].T @ root[:, group], coefficients[group])
    return coefficients, targets - errors


def with_landmarks(
    unit: Unit,
    rows: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
    ridge: float,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `exact`, by ridge regression on Nyström's features, a few rows at a time."""
    groups = np.arange(len(rows)) if groups is None else groups
    order = np.argsort(groups, kind="stable")
    ends = np.searchsorted(groups[order], groups[order[::_ROWS_AT_ONCE]])  # No group is cut.

    def mapped(root: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in np.split(order, np.unique(ends)[1:]):
            similarities = _kernel(unit(rows[part]), points).T
            yield part, linalg.blas.strmm(1, root, similarities, lower=1, overwrite_b=1)

    root = _inverse_root(_kernel(points, points), _JITTER)
    gram, moments = np.zeros_like(root), np.zeros((len(points), targets.shape[1]), np.float32)
    for part, features in mapped(root):
        gram = linalg.blas.ssyrk(1, features, 1, gram, lower=1, overwrite_c=1)
        moments += features @ targets[part]
    second = _inverse_root(gram.T, ridge)
    root, moments = linalg.blas.strmm(1, second, root, lower=1, overwrite_b=1), second @ moments
    left_out = np.empty_like(targets)
    for part, features in mapped(root):
        leverage = np.einsum("ij,ij->j", features, features)[:, None]
        residuals = targets[part] - features.T @ moments
        errors = residuals / (1 - leverage)
        for group in _shared(groups[part]):
            leverages = features[:, group].T @ features[:, group]
            errors[group] = np.linalg.solve(np.eye(len(group)) - leverages, residuals[group])
        left_out[part] = targets[part] - errors
    return root.T @ moments, left_out


def _shared(groups: np.ndarray | None) -> list[np.ndarray]:
    """The rows of each group that has several."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return []
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [rows for rows in members if len(rows) > 1]


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    values = first @ second.T
    return np.exp(np.subtract(values, 1, out=values), out=values)


def _inverse_root(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """The lower triangle R with RᵀR = (matrix + ridge)⁻¹, in the place of the matrix.

    Only the upper triangle of `matrix` is read.
    """
    matrix[np.diag_indices_from(matrix)] += ridge
    lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.strtri(lower, lower=1, overwrite_c=1)[0]


class _Combination(NamedTuple):
    weights: np.ndarray
    biases: np.ndarray
    loss: float = 0.0

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("g,gnc->nc", self.weights, scores) + self.biases


def _combine(
    scores: np.ndarray, shares: np.ndarray, start: _Combination | None = None
) -> _Combination:
    """The likeliest weights and biases for scores [groups, rows, classes], in random order.

    A row whose `shares` are all zero does not count.
    """
    groups, _, classes = scores.shape
    most = max(_MOST_SCORES // classes, 5 * classes)
    scores, shares = scores[:, :most].astype(np.float64), shares[:most]
    counts = shares.any(axis=1, keepdims=True)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = values[:groups], values[groups:]
        log_probs = special.log_softmax(_Combination(weights, biases).logits(scores), axis=1)
        errors = np.exp(log_probs) * counts - shares
        pull = np.append(
            _DIFFERENCES * (weights - weights.mean()) + _SUM * weights.sum(), _BIASES * biases
        )
        gradient = np.append(np.einsum("gnc,nc->g", scores, errors), errors.sum(axis=0))
        return pull @ values / 2 - (shares * log_probs).sum(), gradient + pull

    start = start or _Combination(np.full(groups, 5 / groups), np.zeros(classes))
    if not counts.any():
        return start
    found = optimize.minimize(
        loss_and_gradient,
        np.append(start.weights, start.biases),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * groups + [(None, None)] * classes,
        options={"ftol": 1e-7},
    )
    return _Combination(found.x[:groups], found.x[groups:], found.fun)
