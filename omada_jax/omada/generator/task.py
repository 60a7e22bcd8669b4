"""Training the BigBiGAN and its latent classifier together."""

import functools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from omada_jax.data import Split
from omada_jax.networks.layers import Layers
from omada_jax.omada.generator import spectral_norm
from omada_jax.omada.generator.diffaugment import diffaugment
from omada_jax.omada.generator.networks import Discriminator, Scores
from omada_jax.omada.generator.training import GeneratorTraining, Inputs
from omada_jax.runtime import devices
from omada_jax.runtime.sharing import Share
from omada_jax.settings import GeneratorSettings


class GeneratorState(flax.struct.PyTreeNode):
    key: jax.Array
    step: jax.Array
    autoencoder: Any
    autoencoder_optimiser: Any
    average: Any  # The EMA of `autoencoder`: what is kept.
    discriminator: Any
    discriminator_optimiser: Any
    singular_vectors: spectral_norm.Vectors


def discriminator_loss(real: Scores, generated: Scores) -> jax.Array:
    """BigBiGAN hinges each of the three scores by itself."""
    hinges = [jax.nn.relu(1 - score) for score in real] + [jax.nn.relu(1 + s) for s in generated]
    return jnp.stack(hinges).sum(axis=0).mean()


def adversarial_loss(real: Scores, generated: Scores) -> jax.Array:
    """The encoder and the decoder take the plain sum."""
    return (jnp.stack(real) - jnp.stack(generated)).sum(axis=0).mean()


class GeneratorTask(GeneratorTraining):
    def __init__(self, config: GeneratorSettings, train: Split, num_classes: int, dtype: str):
        super().__init__(config, train, num_classes, dtype)
        self._discriminator = Discriminator(self.architecture, config.projection)
        adam = functools.partial(optax.adam, b1=config.adam_b1, b2=config.adam_b2)
        self._autoencoder_optimiser = adam(config.learning_rate)
        self._discriminator_optimiser = adam(config.discriminator_learning_rate)

        def update_all(state: GeneratorState, inputs: Inputs) -> Any:
            return self._update(True, state, inputs)

        def update_discriminator(state: GeneratorState, inputs: Inputs) -> Any:
            return self._update(False, state, inputs)

        self._update_all = devices.parallel(update_all, donate_first=True)
        self._update_discriminator = devices.parallel(update_discriminator, donate_first=True)

    def step(self, state: GeneratorState, step: int) -> tuple[GeneratorState, dict[str, list[Any]]]:
        """The discriminator's last turn shares its forward pass with the autoencoder's update."""
        turns = self._config.discriminator_steps
        for turn in range(turns):
            update = self._update_all if turn == turns - 1 else self._update_discriminator
            state, losses = update(state, self._inputs(step, turn))
        return state, {name: [value] for name, value in losses.items()}

    def programs(self) -> dict[str, devices.Program]:
        state, fed = jax.eval_shape(self._init, jax.random.key(0)), (self._inputs(0, 0),)
        kinds = {"step": True, "discriminator": False}
        return {
            name: devices.Program(functools.partial(self._update, everything), state, fed, True)
            for name, everything in kinds.items()
            if everything or self._config.discriminator_steps > 1
        }

    def _inputs(self, step: int, turn: int) -> Inputs:
        return self._batch(step * self._config.discriminator_steps + turn, turn)

    def draws(self, key_data: jax.Array, step: Any, turn: Any) -> tuple[jax.Array, jax.Array]:
        """For the global batch: the encoder's noise and codes from the prior; and a spare key."""
        key = jax.random.fold_in(jax.random.wrap_key_data(key_data), step)
        noise_key, spare_key = jax.random.split(jax.random.fold_in(key, turn))
        shape = (2, self._config.batch_size, self._config.latent_size)
        return jax.random.normal(noise_key, shape), spare_key

    def _init(self, key: jax.Array) -> GeneratorState:
        keys = jax.random.split(key, 4)
        images = jnp.zeros((1, *self.architecture.image_shape))
        z = jnp.zeros((1, self.architecture.latent_size))
        autoencoder = self._autoencoder.init(keys[0], images, Layers())
        discriminator = self._discriminator.init(keys[1], images, z, Layers())["params"]
        return GeneratorState(
            key=jax.random.key_data(keys[2]),
            step=jnp.int32(0),
            autoencoder=autoencoder,
            autoencoder_optimiser=self._autoencoder_optimiser.init(autoencoder["params"]),
            average=autoencoder,
            discriminator=discriminator,
            discriminator_optimiser=self._discriminator_optimiser.init(discriminator),
            singular_vectors=spectral_norm.init_vectors(keys[3], discriminator),
        )

    def _losses(
        self, params: Any, discriminator: Any, state: GeneratorState, inputs: Inputs
    ) -> tuple[tuple[jax.Array, jax.Array], Any]:
        config, layers = self._config, self._layers
        normals, augment_key = self.draws(state.key, state.step, inputs.turn)
        share = Share(devices.count())
        noise, prior = share.of(normals, axis=1)
        images, augment_key = self._augmented(inputs.images, augment_key)
        variables = {**state.autoencoder, "params": params}
        apply = functools.partial(self._applied, variables)

        mean, scale = apply("encode", images)
        z = mean + scale * noise
        if config.reconstruction_weight:
            # One pass, so that both kinds of code share the decoder's batch statistics.
            generated, rebuilt = jnp.split(apply("decode", jnp.concatenate([prior, z])), 2)
            reconstruction = jnp.abs(rebuilt - images).mean()
        else:
            generated, reconstruction = apply("decode", prior), jnp.float32(0)
        if config.augment:
            keys = share.of(jax.random.split(augment_key, (2, config.batch_size)), axis=1)
            images = jax.vmap(diffaugment)(keys[0], images)
            generated = jax.vmap(diffaugment)(keys[1], generated)

        weights, vectors = spectral_norm.normalise(discriminator, state.singular_vectors)
        real = self._discriminator.apply({"params": weights}, images, z, layers)
        fake = self._discriminator.apply({"params": weights}, generated, prior, layers)
        assert isinstance(real, Scores) and isinstance(fake, Scores)
        cross_entropy = optax.softmax_cross_entropy(
            self._autoencoder.apply(variables, z, method="classify"),
            jax.nn.one_hot(inputs.labels, self.architecture.num_classes),
        ).mean()
        autoencoder_loss = (
            adversarial_loss(real, fake)
            + config.classifier_weight * cross_entropy
            + config.reconstruction_weight * reconstruction
        )
        kept = (vectors, variables["batch_stats"])
        return (autoencoder_loss, discriminator_loss(real, fake)), kept

    def _update(
        self, everything: bool, state: GeneratorState, inputs: Inputs
    ) -> tuple[GeneratorState, dict[str, jax.Array]]:
        with devices.products(self._layers.dtype):
            return self._updated(everything, state, inputs)

    def _updated(
        self, everything: bool, state: GeneratorState, inputs: Inputs
    ) -> tuple[GeneratorState, dict[str, jax.Array]]:
        losses, pull_back, (vectors, statistics) = jax.vjp(
            functools.partial(self._losses, state=state, inputs=inputs),
            state.autoencoder["params"],
            state.discriminator,
            has_aux=True,
        )
        zero, one = jnp.float32(0), jnp.float32(1)
        updates, optimiser = self._discriminator_optimiser.update(
            devices.mean(pull_back((zero, one))[1]), state.discriminator_optimiser
        )
        state = state.replace(
            discriminator=optax.apply_updates(state.discriminator, updates),
            discriminator_optimiser=optimiser,
            singular_vectors=vectors,
        )
        if everything:
            updates, optimiser = self._autoencoder_optimiser.update(
                devices.mean(pull_back((one, zero))[0]), state.autoencoder_optimiser
            )
            params = optax.apply_updates(state.autoencoder["params"], updates)
            autoencoder = {"params": params, "batch_stats": statistics}
            # The ramp lets the average forget the initial weights even in a short run.
            decay = jnp.minimum(self._config.ema_decay, state.step / (state.step + 10))
            state = state.replace(
                step=state.step + 1,
                autoencoder=autoencoder,
                autoencoder_optimiser=optimiser,
                average=optax.incremental_update(autoencoder, state.average, 1 - decay),
            )
        return state, devices.mean({"generator_loss": losses[0], "discriminator_loss": losses[1]})
