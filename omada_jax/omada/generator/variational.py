"""Training the generator as a variational autoencoder, with no discriminator to pay for."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from omada_jax.data import Split
from omada_jax.networks.layers import Layers
from omada_jax.omada.generator.training import GeneratorTraining, Inputs
from omada_jax.runtime import devices
from omada_jax.runtime.sharing import Share
from omada_jax.settings import GeneratorSettings

_WARM_UP_SHARE, _WEIGHT_DECAY = 0.02, 0.05


class VariationalState(flax.struct.PyTreeNode):
    key: jax.Array
    step: jax.Array
    autoencoder: Any
    optimiser: Any

    @property
    def average(self) -> Any:
        """The rate decays to nothing, which leaves an EMA nothing to add."""
        return self.autoencoder


def divergence(mean: jax.Array, scale: jax.Array) -> jax.Array:
    """KL from the standard normal, for each code."""
    return (0.5 * (mean**2 + scale**2 - 1) - jnp.log(scale + 1e-8)).sum(axis=-1)


def _kernels_as_matrices(params: Any) -> Any:
    def numbers(leaf: jax.Array) -> Any:
        last = leaf.ndim - 1
        return optax.contrib.MuonDimensionNumbers(tuple(range(last)), last) if last else None

    return jax.tree.map(numbers, params)


class VariationalTask(GeneratorTraining):
    def __init__(self, config: GeneratorSettings, train: Split, num_classes: int, dtype: str):
        super().__init__(config, train, num_classes, dtype)
        warm_up = int(_WARM_UP_SHARE * config.steps)
        rate = optax.warmup_cosine_decay_schedule(0.0, config.learning_rate, warm_up, config.steps)
        # Adam takes many times the steps to learn fine detail, whose gradients are small.
        self._optimiser = optax.contrib.muon(
            rate,
            ns_steps=4,
            beta=config.adam_b1,
            weight_decay=_WEIGHT_DECAY,
            adam_b1=config.adam_b1,
            adam_b2=config.adam_b2,
            muon_weight_dimension_numbers=_kernels_as_matrices,
        )
        self._parallel_update = devices.parallel(self._update, donate_first=True)

    def step(self, state: VariationalState, step: int) -> tuple[Any, dict[str, list[Any]]]:
        state, loss = self._parallel_update(state, self._batch(step))
        return state, {"loss": [loss]}

    def programs(self) -> dict[str, devices.Program]:
        state = jax.eval_shape(self._init, jax.random.key(0))
        return {"step": devices.Program(self._update, state, (self._batch(0),), True)}

    def _init(self, key: jax.Array) -> VariationalState:
        weight_key, key = jax.random.split(key)
        images = jnp.zeros((1, *self.architecture.image_shape))
        variables = self._autoencoder.init(weight_key, images, Layers())
        optimiser = self._optimiser.init(variables["params"])
        return VariationalState(jax.random.key_data(key), jnp.int32(0), variables, optimiser)

    def _loss(self, params: Any, state: VariationalState, inputs: Inputs) -> tuple[jax.Array, Any]:
        config, variables = self._config, {**state.autoencoder, "params": params}
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        images, key = self._augmented(inputs.images, key)
        mean, scale = self._applied(variables, "encode", images)
        noise = jax.random.normal(key, (config.batch_size, config.latent_size))
        z = mean + scale * Share(devices.count()).of(noise)
        rebuilt = self._applied(variables, "decode", z)
        cross_entropy = optax.softmax_cross_entropy(
            self._autoencoder.apply(variables, z, method="classify"),
            jax.nn.one_hot(inputs.labels, self.architecture.num_classes),
        )
        loss = (
            config.classifier_weight * cross_entropy.mean()
            + config.reconstruction_weight * jnp.abs(rebuilt - images).mean()
            + config.prior_weight * divergence(mean, scale).mean()
        )
        return loss, variables["batch_stats"]

    def _update(self, state: VariationalState, inputs: Inputs) -> tuple[VariationalState, Any]:
        params, with_gradients = state.autoencoder["params"], jax.value_and_grad
        with devices.products(self._layers.dtype):
            (loss, statistics), gradients = with_gradients(self._loss, has_aux=True)(
                params, state, inputs
            )
        updates, optimiser = self._optimiser.update(
            devices.mean(gradients), state.optimiser, params
        )
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": statistics}
        return VariationalState(state.key, state.step + 1, variables, optimiser), devices.mean(loss)
