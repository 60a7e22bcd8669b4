"""Fits a `PatchPool` to labelled images, and scores each of them unseen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from threadpoolctl import threadpool_limits

from omada_jax.networks.patch_pool import PatchPool, soft_maximum
from omada_jax.runtime.monitor import progress_bar

_FOLDS = 4
_BATCH = 32
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 10, 100, 400
# The rate is divided by the root of a patch's size, so that scores move alike at any size.
_RATE, _DECAY = 0.14, 0.1
# The scores cost in proportion to the classes. With more than these, they stay at zero.
_MOST_CLASSES = 50
# The scores train on a sample, which is held in 8 bits with this many steps to a deviation.
_SAMPLE_BYTES, _STEPS_A_DEVIATION = 400 << 20, 12
_DOMINANT = 0.6
_IMAGES_FOR_STATISTICS, _PATCHES_OF_EACH = 384, 128
# Added to each variance, as a share of their mean, so that whitening does not blow up noise.
_SHRINKAGE = 0.01
# A feature that barely varies in training must not be blown up when it does.
_LEAST_SCALE = 0.05

# For some rows, the backbone's details.
Read = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    variables: dict[str, np.ndarray]  # The pool's.
    outputs: np.ndarray  # The pool's, for each row.
    unseen: np.ndarray = np.zeros((0, 0))  # Each row's scores, from a fit without its group.


def fit(pool: PatchPool, read: Read, labels: np.ndarray, groups: np.ndarray) -> Fit:
    """`labels` are class numbers or soft labels."""
    rng, rows = np.random.default_rng(0), np.arange(len(labels))
    hard = labels if labels.ndim == 1 else labels.argmax(axis=1)
    folds = _deal_folds(hard, groups, rng)
    # Where most images are of one class, as sound parts are, that class says what is usual.
    usual = np.flatnonzero(hard == np.bincount(hard).argmax())
    variables, mean, deviation = _statistics(
        pool, read, usual if len(usual) > _DOMINANT * len(rows) else rows, rng
    )
    weights = np.zeros((len(mean), _FOLDS + 1, pool.num_classes), np.float32)
    biases = np.zeros(weights.shape[1:], np.float32)
    if pool.num_classes <= _MOST_CLASSES:
        sample = _rare_first(hard, rng)[: max(_BATCH, _SAMPLE_BYTES // read(rows[:1]).size)]
        targets = np.eye(pool.num_classes)[hard[sample]] if labels.ndim == 1 else labels[sample]
        patches = _quantised(pool, read, sample, mean, deviation)
        weights, biases = _train_scores(patches, targets, folds[sample], rng)
        del patches
        weights = weights / deviation[:, None, None]
        biases = biases - np.tensordot(mean, weights, 1)

    @jax.jit
    def of_rows(variables: Any, weights: Any, details: Any, fits: Any) -> tuple[Any, Any]:
        details = details.astype(jnp.float32)
        own = weights[:, fits].swapaxes(0, 1).reshape(len(fits), len(weights), -1)
        with jax.default_matmul_precision("highest"):
            return pool.pooled(variables, details), soft_maximum(pool.split(details)[1] @ own)

    outputs = np.empty((len(rows), sum(pool.sizes) + pool.num_classes), np.float32)
    features, fits = outputs[:, : sum(pool.sizes)], np.c_[folds, np.full(len(rows), _FOLDS)]
    scores, shared = biases[fits], jax.device_put((variables, weights))
    with progress_bar("patches", len(rows), unit="image") as bar:
        for part in _batches(rows, 8):
            whole = np.resize(part, 8)  # One shape, so that it compiles once.
            pooled, both = jax.device_get(of_rows(*shared, read(whole), fits[whole]))
            features[part] = pooled[: len(part)]
            scores[part] += both[: len(part)].reshape(len(part), 2, -1)
            bar.update(len(part))
    variables |= standardising(features, pool.sizes) | {
        "scoring": weights[:, -1],
        "bias": biases[-1],
    }
    features -= variables["mean"]
    features /= variables["scale"]
    outputs[:, -pool.num_classes :] = scores[:, 1]
    return Fit(variables, outputs, scores[:, 0])


def cost(pool: PatchPool, rows: int, detail_size: int) -> tuple[float, int]:
    """Roughly, the time of `fit` as so many products in a large matrix product, and its bytes."""
    columns = (_FOLDS + 1) * pool.num_classes * (pool.num_classes <= _MOST_CLASSES)
    # Reading and converting a number takes about as long as a few hundred such products.
    each = _steps(rows) * _BATCH * (2 * columns + 200) + rows * (2 * pool.sizes[1] + 600)
    return float(detail_size * each), min(_SAMPLE_BYTES, rows * detail_size)


def _steps(rows: int) -> int:
    return min(max(_EPOCHS * rows // _BATCH, _FEWEST_STEPS), _MOST_STEPS)


def standardising(features: np.ndarray, sizes: list[int]) -> dict[str, np.ndarray]:
    """Each feature's `mean` and `scale`."""
    deviations = np.split(features.std(axis=0), np.cumsum(sizes)[:-1])
    scales = [np.maximum(own, _LEAST_SCALE * own.mean() + 1e-6) for own in deviations]
    return {"mean": features.mean(axis=0), "scale": np.concatenate(scales)}


def _deal_folds(labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Groups stay whole, and every fold gets its share of each class's groups."""
    _, first, of_row = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), labels[first]))
    return np.argsort(order)[of_row] % _FOLDS


def _rare_first(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order of the rows whose beginning takes from all classes alike."""
    order = np.lexsort((rng.random(len(labels)), labels))
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(ranks, kind="stable")]


def _batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


@threadpool_limits.wrap(1, "blas")  # On a busy machine, its threads only wait for one another.
def _statistics(
    pool: PatchPool, read: Read, rows: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Each depth's whitening, and the mean and deviation of each of a patch's numbers."""
    means, covariances = [], [np.zeros((size, size)) for size in pool.sizes[1:]]
    rows = rng.permutation(rows)[:_IMAGES_FOR_STATISTICS]
    for part in _batches(rows, 8):
        patches = pool.split(read(part).astype(np.float32))[1]
        means.append(patches.mean(axis=1))
        some = rng.permutation(patches.shape[1])[:_PATCHES_OF_EACH]
        centred = (patches[:, some] - means[-1][:, None]).reshape(-1, patches.shape[2])
        for covariance, own in zip(covariances, pool.depths(centred), strict=True):
            covariance += own.T @ own / (len(rows) * len(some))
    variables = {}
    for depth, covariance in enumerate(covariances):
        values, vectors = np.linalg.eigh(covariance)
        whitening = vectors / np.sqrt(values + _SHRINKAGE * values.mean() + 1e-6)
        variables[f"whitening{depth}"] = whitening.astype(np.float32)
    of_images = np.concatenate(means)
    deviation = np.sqrt(of_images.var(axis=0) + np.concatenate([*map(np.diag, covariances)]))
    deviation = np.maximum(deviation, _LEAST_SCALE * deviation.mean() + 1e-3).astype(np.float32)
    return variables, of_images.mean(axis=0), deviation


def _quantised(
    pool: PatchPool, read: Read, rows: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    @jax.jit
    def quantise(details: jax.Array) -> jax.Array:
        steps = (pool.split(details)[1] - mean) / deviation * _STEPS_A_DEVIATION
        return steps.round().clip(-127, 127).astype(jnp.int8)

    patches = np.empty((len(rows), *pool.split(read(rows[:1]))[1].shape[1:]), np.int8)
    for part in _batches(np.arange(len(rows)), 8):
        patches[part] = np.asarray(quantise(read(rows[np.resize(part, 8)])))[: len(part)]
    return patches


def _train_scores(
    patches: np.ndarray, targets: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weights [size, fits, classes] and biases: of a fit without each fold, and of one with all."""
    count, places, size = patches.shape
    shape = (_FOLDS + 1, targets.shape[1])
    # Halfway to equal classes, or a rare defect would hardly be learnt. The head undoes the bias.
    importance = targets @ np.maximum(targets.sum(axis=0), 1) ** -0.5
    counted = (folds[:, None] != np.arange(_FOLDS + 1)) * (importance / importance.mean())[:, None]
    wanted = (counted[..., None] * targets[:, None]).astype(np.float32)
    steps = _steps(count)
    schedule = optax.cosine_decay_schedule(_RATE / size**0.5, steps)
    optimiser = optax.adamw(schedule, weight_decay=_DECAY, mask=(True, False))

    def loss(params: Any, batch: jax.Array, wanted: jax.Array) -> jax.Array:
        scores = batch.reshape(-1, size).astype(jnp.float32) @ (params[0] / _STEPS_A_DEVIATION)
        logits = soft_maximum(scores.reshape(len(batch), places, -1)).reshape(-1, *shape)
        return -(wanted * jax.nn.log_softmax(logits + params[1])).sum() / len(batch)

    @jax.jit
    def step(params: Any, state: Any, *batch: jax.Array) -> tuple[Any, Any]:
        updates, state = optimiser.update(jax.grad(loss)(params, *batch), state, params)
        return optax.apply_updates(params, updates), state

    params = (np.zeros((size, shape[0] * shape[1]), np.float32), np.zeros(shape, np.float32))
    state = jax.jit(optimiser.init)(params)
    order = np.concatenate([rng.permutation(count) for _ in range(steps * _BATCH // count + 1)])
    with progress_bar("patch scores", steps, unit="step") as bar:
        for rows in _batches(order, _BATCH)[:steps]:
            params, state = jax.block_until_ready(step(params, state, patches[rows], wanted[rows]))
            bar.update()
    return np.asarray(params[0]).reshape(size, *shape), np.asarray(params[1])
