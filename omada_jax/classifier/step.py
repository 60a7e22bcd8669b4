"""The one training step, for every method, network and ensemble."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import flax.struct
import jax
import jax.numpy as jnp
import optax

from omada_jax.classifier.model import Model
from omada_jax.methods import Augmentation, Batch
from omada_jax.methods.base import Loss
from omada_jax.runtime import devices
from omada_jax.runtime.sharing import WHOLE, Share

STATISTICS = "batch_stats"


class TrainState(flax.struct.PyTreeNode):
    """One copy of the weights. A deep ensemble is several of these, and shares one program."""

    key: jax.Array
    step: jax.Array
    variables: Any
    optimiser: Any
    augmentations: tuple[Any, ...]  # Each stage's state, with a leading axis of views.


class Examples(NamedTuple):
    """The global batch, as it comes from the host."""

    images: Any
    labels: Any
    rows: Any
    supplied: tuple[Any, ...]
    soft_labels: Any = None


class SharedExamples(Examples):
    """One device's share of it."""


@dataclasses.dataclass(frozen=True)
class Step:
    model: Model
    stages: Sequence[Augmentation]
    optimiser: optax.GradientTransformation
    dtype: Any = jnp.float32
    class_weights: Sequence[float] | None = None
    loss: Loss = optax.softmax_cross_entropy

    def init(self, key: jax.Array) -> TrainState:
        weight_key, training_key = jax.random.split(key)
        variables = self.model.init(weight_key)
        states = tuple(stage.init() for stage in self.stages)
        return TrainState(
            key=jax.random.key_data(training_key),
            step=jnp.int32(0),
            variables=variables,
            optimiser=self.optimiser.init(variables["params"]),
            augmentations=jax.tree.map(lambda x: jnp.stack([x] * self.model.views), states),
        )

    def augment(self, states: tuple[Any, ...], examples: Examples, key: jax.Array) -> Batch:
        """Every view of the examples, with axes [views, rows]."""
        share = Share(devices.count()) if isinstance(examples, SharedExamples) else WHOLE
        targets = jax.nn.one_hot(examples.labels, self.model.inputs.num_classes)
        targets = targets if examples.soft_labels is None else examples.soft_labels

        def view(member: jax.Array, states: tuple[Any, ...]) -> Batch:
            images = examples.images / 255
            batch = Batch(images, targets, examples.labels, examples.rows, member, share=share)
            for index, stage in enumerate(self.stages):
                stage_key = jax.random.fold_in(jax.random.fold_in(key, member), index)
                batch = batch.held_as(share if stage.takes_shares else WHOLE)
                batch = batch.replace(supplied=examples.supplied[index])
                batch = stage.apply(states[index], batch, stage_key)
                # A stage may change the images' size, which a pooling network does not mind.
                rows, channels = len(batch.labels), examples.images.shape[-1]
                chex.assert_shape(batch.images, (rows, None, None, channels))
                chex.assert_shape(batch.targets, (rows, targets.shape[-1]))
            return batch.replace(supplied=None).held_as(share)

        return jax.vmap(view)(jnp.arange(self.model.views), states)

    def train_step(self, state: TrainState, examples: Examples) -> tuple[TrainState, jax.Array]:
        batch, dropout_key = self._batch(state, examples)
        params, share = state.variables["params"], Share(devices.count())
        with devices.products(self.dtype):
            (loss, (logits, statistics)), gradients = jax.value_and_grad(self._loss, has_aux=True)(
                params, state.variables, jax.vmap(lambda b: b.held_as(share))(batch), dropout_key
            )
            gradients = devices.mean(gradients)
            updates, optimiser = self.optimiser.update(gradients, state.optimiser, params)
        # The compiler drops whatever of this no stage reads.
        whole, logits = jax.vmap(lambda b: b.held_as(WHOLE))(batch), share.gathered(logits, axis=1)
        observed = tuple(
            jax.vmap(stage.observe)(stage_state, whole, logits)
            for stage, stage_state in zip(self.stages, state.augmentations, strict=True)
        )
        state = state.replace(
            step=state.step + 1,
            variables={"params": optax.apply_updates(params, updates), **statistics},
            optimiser=optimiser,
            augmentations=observed,
        )
        return state, devices.mean(loss)

    def batch_statistics(self, state: TrainState, examples: Examples) -> Any:
        """What the running statistics would become if every batch were this one."""
        batch, dropout_key = self._batch(state, examples)
        batch = jax.vmap(lambda b: b.held_as(Share(devices.count())))(batch)
        before = state.variables[STATISTICS]

        def updated(running: Any) -> Any:
            variables = {**state.variables, STATISTICS: running}
            return self._loss(variables["params"], variables, batch, dropout_key)[1][1][STATISTICS]

        # The update's slope in the running value is its momentum, whatever the network chose.
        with devices.products(self.dtype):
            after, momentum = jax.jvp(updated, (before,), (jax.tree.map(jnp.ones_like, before),))
        return jax.tree.map(
            lambda old, new, m: old + (new - old) / jnp.where(m < 1, 1 - m, 1),
            *(before, after, momentum),
        )

    def _batch(self, state: TrainState, examples: Examples) -> tuple[Batch, jax.Array]:
        """The step's batch, and the key of its dropout."""
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        augment_key, dropout_key = jax.random.split(key)
        return self.augment(state.augmentations, examples, augment_key), dropout_key

    def _loss(
        self, params: Any, variables: Any, batch: Batch, dropout_key: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, Any]]:
        def flat(array: jax.Array) -> jax.Array:
            return jax.lax.collapse(array, 0, 2)

        keys = jax.random.split(dropout_key, (self.model.views, batch.share.total(batch.labels[0])))
        layers = self.model.layers(
            dtype=self.dtype,
            training=True,
            axis_name=devices.AXIS,
            dropout_keys=flat(batch.share.of(keys, axis=1)),
            site=lambda site, x: _mix_hidden(batch, site, x),
            key=dropout_key,
            feature_shift=None if batch.feature_shift is None else flat(batch.feature_shift),
        )
        logits, statistics = self.model.uncertainty.apply(
            self.model.network,
            {**variables, "params": params},
            self.model.normalise(flat(batch.images)),
            layers,
            mutable=self.model.collections(variables),
        )
        logits = logits.astype(jnp.float32)
        targets = flat(batch.targets)
        if self.class_weights is not None:
            targets *= jnp.array(self.class_weights)
        loss = self.loss(logits, targets).mean()
        return loss, (logits.reshape(self.model.views, -1, logits.shape[-1]), statistics)


def _mix_hidden(batch: Batch, site: int, x: jax.Array) -> jax.Array:
    if batch.hidden_site is None or batch.hidden_weights is None:
        return x
    weights = jnp.where(batch.hidden_site[:, None] == site, batch.hidden_weights, 1.0)
    weights = weights[..., None].astype(x.dtype)
    own = x.reshape(*weights.shape[:2], -1)
    return (weights * own + (1 - weights) * devices.reversed_rows(own, axis=1)).reshape(x.shape)
