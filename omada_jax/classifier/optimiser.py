"""SGD with momentum and weight decay, AdamW or Muon; and a stepped or cosine schedule."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from omada_jax.networks.layers import FAST_WEIGHTS
from omada_jax.networks.pretrained import BACKBONE
from omada_jax.settings import TrainSettings

# A kernel that starts at zero grows to this share of He's norm before its norm is held.
_LEAST_NORM = 0.05


def make_schedule(
    config: TrainSettings, steps_per_epoch: int, shape: optax.Schedule | None = None
) -> optax.Schedule:
    """`shape` takes the place of `config.schedule`, and gives shares of the peak rate."""
    steps = config.epochs * steps_per_epoch
    warmup = min(round(config.warmup_epochs * steps_per_epoch), steps // 2)
    ramp = optax.linear_schedule(0.0, 1.0, warmup) if warmup else optax.constant_schedule(1.0)
    if shape:
        return lambda step: config.learning_rate * ramp(step) * shape(step)
    if config.schedule == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, config.learning_rate, warmup, steps)
    # Milestones are fractions of the run, so that a shorter run keeps the schedule's shape.
    drops = [round(fraction * steps) for fraction in config.milestones]

    def schedule(step: Any) -> Any:
        passed = sum(step >= drop for drop in drops)
        return config.learning_rate * ramp(step) * config.decay**passed

    return schedule


def make_optimiser(
    config: TrainSettings,
    steps_per_epoch: int,
    num_classes: int,
    keep_norms: bool = False,
    shape: optax.Schedule | None = None,
) -> optax.GradientTransformation:
    """`keep_norms` is for weights that do not start as He's: a user's network, or trained ones."""

    def decayed(params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: path[-1].key not in FAST_WEIGHTS, params)

    schedule = make_schedule(config, steps_per_epoch, shape)
    decay = config.weight_decay * config.weight_decay_share
    sgd = optax.chain(
        optax.add_decayed_weights(decay, mask=decayed),
        optax.sgd(schedule, config.momentum, config.nesterov),
    )
    if config.optimiser == "sgd":
        return sgd
    if config.optimiser == "adamw":
        return optax.adamw(schedule, config.momentum, weight_decay=decay, mask=decayed)

    def choose(path: Any, leaf: jax.Array) -> str:
        is_head = (leaf.ndim == 2 or keep_norms) and leaf.shape[-1:] == (num_classes,)
        return "muon" if path[-1].key == "kernel" and not is_head else "sgd"

    def rate(step: Any) -> Any:
        return config.muon_rate * schedule(step) / config.learning_rate

    muon = _muon(config, rate, keep_norms)
    return optax.partition(
        {"muon": muon, "sgd": sgd}, lambda params: jax.tree.map_with_path(choose, params)
    )


def with_backbone_rate(
    optimiser: optax.GradientTransformation, config: TrainSettings
) -> optax.GradientTransformation:
    """A pretrained backbone follows the head's schedule, at a rate of its own."""
    slower = optax.scale(config.backbone_rate / config.learning_rate)
    return optax.chain(
        optimiser, optax.masked(slower, lambda params: {name: name == BACKBONE for name in params})
    )


def _muon(
    config: TrainSettings, rate: optax.Schedule, keep_norms: bool
) -> optax.GradientTransformation:
    """Orthogonalised momentum. Each kernel keeps one norm, and `rate` is a share of that norm.

    The rate then means the same for every layer and network, and no weight decay is needed.
    """

    def as_matrices(kernels: Any) -> Any:
        numbers = optax.contrib.MuonDimensionNumbers
        return jax.tree.map(lambda k: numbers(tuple(range(k.ndim - 1)), k.ndim - 1), kernels)

    def unit(array: jax.Array) -> jax.Array:
        return array / (jnp.linalg.norm(array) + 1e-12)

    def on_the_sphere(step: jax.Array, kernel: jax.Array) -> jax.Array:
        initial_norm = math.sqrt(2 * kernel.shape[-1])  # That of He's initialisation.
        if not keep_norms:
            return initial_norm * (unit(kernel) - step) - kernel
        norm, least = jnp.linalg.norm(kernel), _LEAST_NORM * initial_norm
        return jnp.where(norm > least, norm * unit(unit(kernel) - step) - kernel, -least * step)

    return optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=4, beta=config.momentum, weight_dimension_numbers=as_matrices
        ),
        optax.stateless_with_tree_map(lambda direction, _: unit(direction)),
        optax.scale_by_schedule(rate),
        optax.stateless_with_tree_map(on_the_sphere),
    )
