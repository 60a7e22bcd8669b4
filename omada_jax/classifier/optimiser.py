"""SGD with momentum, weight decay and a stepped or cosine schedule."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from omada_jax.networks.layers import FAST_WEIGHTS


def make_schedule(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    steps = config.epochs * steps_per_epoch
    warmup = min(round(config.warmup_epochs * steps_per_epoch), steps // 2)
    if config.schedule == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, config.learning_rate, warmup, steps)
    # Milestones are fractions of the run, so that a shorter run keeps the schedule's shape.
    drops = [round(fraction * steps) for fraction in config.milestones]
    ramp = optax.linear_schedule(0.0, 1.0, warmup) if warmup else optax.constant_schedule(1.0)

    def schedule(step: Any) -> Any:
        passed = sum(step >= drop for drop in drops)
        return config.learning_rate * ramp(step) * config.decay**passed

    return schedule


def make_optimiser(config: ConfigDict, steps_per_epoch: int) -> optax.GradientTransformation:
    def decayed(params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: path[-1].key not in FAST_WEIGHTS, params)

    return optax.chain(
        optax.add_decayed_weights(config.weight_decay, mask=decayed),
        optax.sgd(make_schedule(config, steps_per_epoch), config.momentum, config.nesterov),
    )
