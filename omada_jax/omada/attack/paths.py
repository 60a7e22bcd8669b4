"""The attack on one latent code (OMADA's Equation 1). Pure functions; `vmap` them over paths."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Classifier = Callable[[jax.Array], jax.Array]  # One code to its logits.
# A path has arrived when it is this near its target, in total variation.
ARRIVED_WITHIN = 0.2


def entropy(log_probs: jax.Array) -> jax.Array:
    return -(jnp.exp(log_probs) * log_probs).sum(axis=-1)


# Each gives the unnormalised chance of choosing a point, from its log-probabilities.
SAMPLERS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "uniform": lambda log_probs: jnp.ones(log_probs.shape[:-1]),
    "entropy": entropy,
}


class Samples(NamedTuple):
    latents: jax.Array  # [samples, latent size]
    steps: jax.Array  # [samples]: how many steps along the path each lies, from 1.
    end: jax.Array  # The path's last code.


class Walk(NamedTuple):
    """A path so far. `latents`, `steps` and `end` are as in `Samples`."""

    following: Any  # The next code.
    latents: Any
    steps: Any
    end: Any
    total: Any  # Of the points' weights.
    weight: Any  # Of the last point.
    arrived: Any
    streams: Any  # Of random numbers, one for each sample.


def target_label(
    source: jax.Array | int, other: jax.Array | int, boundary: jax.Array | bool, num_classes: int
) -> jax.Array:
    """One-hot on `other`; for a boundary, half on `other` and half on `source`."""
    share = jnp.where(boundary, 0.5, 0.0)
    one_hot = jax.nn.one_hot(jnp.array([source, other]), num_classes)
    return share * one_hot[0] + (1 - share) * one_hot[1]


def draw_target(
    key: jax.Array, source: jax.Array, num_classes: int, boundary_fraction: float
) -> jax.Array:
    """Any class but the source's, or with chance `boundary_fraction` the boundary with it."""
    class_key, kind_key = jax.random.split(key)
    other = (source + jax.random.randint(class_key, (), 1, num_classes)) % num_classes
    boundary = jax.random.bernoulli(kind_key, boundary_fraction)
    return target_label(source, other, boundary, num_classes)


def has_arrived(log_probs: jax.Array, target: jax.Array) -> jax.Array:
    return 0.5 * abs(jnp.exp(log_probs) - target).sum() < ARRIVED_WITHIN


def _descend(
    classifier: Classifier, z: jax.Array, target: jax.Array, step_size: float
) -> tuple[jax.Array, jax.Array]:
    """Returns the next code, and the log-probabilities at this one. There is no ε-ball."""

    def cross_entropy(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_probs = jax.nn.log_softmax(classifier(z))
        return -(target * log_probs).sum(), log_probs

    gradient, log_probs = jax.grad(cross_entropy, has_aux=True)(z)
    return z - step_size * jnp.sign(gradient), log_probs


def _uniform(streams: jax.Array, step: jax.Array) -> jax.Array:
    """A draw from [0, 1) for each stream and step: MurmurHash3's finaliser over a counter.

    `jax.random` is a loop of its own on a CPU, and would take a third of each step.
    """
    bits = streams + step.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (bits >> 8).astype(jnp.float32) / 2**24


def trace(
    classifier: Classifier, start: jax.Array, target: jax.Array, steps: int, step_size: float
) -> jax.Array:
    """The whole path, [steps + 1, latent size], for looking at."""

    def advance(z: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        return _descend(classifier, z, target, step_size)[0], z

    return jax.lax.scan(advance, start, length=steps + 1)[1]


def sample(
    key: jax.Array,
    classifier: Classifier,
    start: jax.Array,
    target: jax.Array,
    steps: int,
    step_size: float,
    sampler: str,
    count: int,
) -> Samples:
    """Draws `count` independent points of the path while walking it, in constant memory."""
    walk = begin(key, classifier, start, target, step_size, count)
    walk = advance(classifier, walk, target, 1, steps + 1, step_size, sampler)
    return Samples(walk.latents, walk.steps, walk.end)


def begin(
    key: jax.Array,
    classifier: Classifier,
    start: jax.Array,
    target: jax.Array,
    step_size: float,
    count: int,
) -> Walk:
    first, _ = _descend(classifier, start, target, step_size)
    held, zero = (jnp.tile(first, (count, 1)), jnp.ones(count, jnp.int32)), jnp.float32(0)
    streams = jax.random.bits(key, (count,), jnp.uint32)
    return Walk(first, *held, first, zero, zero, jnp.bool_(False), streams)


def advance(
    classifier: Classifier,
    walk: Walk,
    target: jax.Array,
    first: jax.Array | int,
    end: jax.Array | int,
    step_size: float,
    sampler: str,
) -> Walk:
    """Walks the steps from `first` up to `end`, by weighted reservoir sampling.

    A point replaces the one held with chance w / Σw so far, which leaves each point chosen with
    chance w / Σw over the whole path.
    """

    def one_step(step: jax.Array, walk: Walk) -> Walk:
        following, log_probs = _descend(classifier, walk.following, target, step_size)
        # The floor makes a path of zero entropy fall back to uniform.
        weight = jnp.maximum(SAMPLERS[sampler](log_probs), 1e-20)
        chosen = _uniform(walk.streams, step) * (walk.total + weight) < weight
        return walk._replace(
            following=following,
            latents=jnp.where(chosen[:, None], walk.following, walk.latents),
            steps=jnp.where(chosen, step, walk.steps),
            total=walk.total + weight,
        )

    # The last step stands apart, so that the loop need not carry what only it gives.
    walk, last = jax.lax.fori_loop(first, end - 1, one_step, walk), jnp.int32(end - 1)
    log_probs = jax.nn.log_softmax(classifier(walk.following))
    weight, arrived = SAMPLERS[sampler](log_probs), has_arrived(log_probs, target)
    return one_step(last, walk)._replace(end=walk.following, weight=weight, arrived=arrived)
