"""SWAG (Maddox and others, 2019): a Gaussian over the weights that SGD visits late in training.

Its covariance is half the weights' variances plus half that of the latest deviations from the mean.
A prediction is the mean over networks drawn from it, each with its own batch statistics.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from omada_jax.classifier.uncertainty.base import BATCHES_FOR_STATISTICS, POSTERIOR, Uncertainty
from omada_jax.errors import UserError

if TYPE_CHECKING:
    from omada_jax.classifier.model import Model
    from omada_jax.classifier.step import TrainState
    from omada_jax.classifier.task import ClassifierTask
    from omada_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Swag(Uncertainty):
    """Weights are collected at each validation after the share `start` of the run.

    By then the learning rate has fallen to the share `rate` of its peak, where it stays.
    """

    start: float = 0.54
    rate: float = 0.1
    rank: int = 20
    samples: int = 30

    name = "swag"
    follows_weights = False

    @classmethod
    def of(cls, config: Settings) -> Swag:
        own, train = config.uncertainty, config.train
        validated = {*range(0, train.epochs, train.validate_every), train.epochs}
        collected = sum(epoch / train.epochs > own.swag_start for epoch in validated)
        if collected < 2:
            raise UserError(
                "SWAG collects the weights at each validation after uncertainty.swag_start, and "
                "needs them twice. Raise train.epochs, or lower train.validate_every or that key."
            )
        return cls(own.swag_start, own.swag_rate, min(own.swag_rank, collected), own.swag_samples)

    @property
    def networks(self) -> int:
        return self.samples

    def members(self, variables: Any) -> list[Any]:
        return variables.get(POSTERIOR, [variables])

    def schedule(self, steps: int) -> optax.Schedule:
        """The authors': the peak for half of the time before `start`, then a linear fall."""
        falling = jnp.array([0.5, 0.9]) * self.start * steps
        return lambda step: jnp.interp(step, falling, jnp.array([1, self.rate]))

    def empty_record(self, params: Any) -> Any:
        def zeros(*more: int) -> Any:
            return jax.tree.map(lambda p: np.zeros((*more, *p.shape), np.float32), params)

        return {
            "count": np.int32(0),
            "mean": zeros(),
            "variance": zeros(),
            "last": zeros(self.rank),
        }

    def recorded(self, record: Any, params: Callable[[], Any], progress: float) -> Any:
        if progress <= self.start:
            return record
        count, now = int(record["count"]) + 1, params()
        # Welford's update, since the mean square less the squared mean drowns in float32.
        before = jax.tree.map(np.subtract, now, record["mean"])
        mean = jax.tree.map(lambda m, d: m + d / count, record["mean"], before)
        after = jax.tree.map(np.subtract, now, mean)
        variance = jax.tree.map(
            lambda v, d, e: v + (d * e - v) / count, record["variance"], before, after
        )
        last = jax.tree.map(lambda old, d: np.concatenate([old[1:], [d]]), record["last"], after)
        return {"count": np.int32(count), "mean": mean, "variance": variance, "last": last}

    def draw(self, record: Any, rng: np.random.Generator) -> Any:
        """The parameters of one network."""
        shared = rng.standard_normal(self.rank, np.float32) / (self.rank - 1) ** 0.5

        def drawn(mean: np.ndarray, variance: np.ndarray, last: np.ndarray) -> np.ndarray:
            own = np.sqrt(variance.clip(0)) * rng.standard_normal(mean.shape, np.float32)
            return mean + (own + np.tensordot(shared, last, 1)) / 2**0.5

        return jax.tree.map(drawn, record["mean"], record["variance"], record["last"])

    def images_to_fit(self, train_examples: int, batch_size: int) -> int:
        return self.samples * BATCHES_FOR_STATISTICS * batch_size

    def posterior_like(self, model: Model, variables: Any) -> Any:
        return [variables] * self.samples

    def fit(self, task: ClassifierTask, state: TrainState, record: Any) -> Any:
        rng = np.random.default_rng(np.asarray(state.key))
        return [
            task.with_own_statistics(state, self.draw(record, rng)) for _ in range(self.samples)
        ]
