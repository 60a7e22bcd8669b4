"""Our side of each case: the same tasks and functions that a run uses."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.work import CHECKED_STEPS, Work
from omada_jax import data
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.config import load_config
from omada_jax.config.defaults import freeze
from omada_jax.imaging.augmix import augmix as augmix_batch
from omada_jax.methods import Ingredients, build_augmentations, built_in_loss
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.attack.walking import Walker
from omada_jax.omada.generator.networks import Architecture, LatentClassifier
from omada_jax.omada.generator.task import GeneratorTask
from omada_jax.runtime import devices, host, order
from omada_jax.settings import Settings

_IMAGES = 2048
_PATHS, _PATH_STEPS = 4096, 1000
_CUTOFF = 0.001


def build(case: str, full_size: bool) -> Work:
    host.keep_freed_memory()
    builders = {"generator": _generator, "attack": _attack, "augmix": _augmix, "matmul": _matmul}
    builders["entropy_set"] = functools.partial(_attack, cutoff=_CUTOFF)
    if case in builders:
        return builders[case](_config("omada", full_size))
    return _classifier(_config(case, full_size))


def _config(choices: str, full_size: bool) -> Settings:
    config = load_config(f"{'cifar10' if full_size else 'small'}:{choices}")
    if config.model.net == "wrn" and not full_size:
        config.model.update(depth=16, width=2)
    config.ensemble.size = 4
    config.train.update(schedule="step", milestones=(), warmup_epochs=0.0, learning_rate=0.01)
    # The peer has the step that updates both sides, and no projection.
    config.generator.update(discriminator_steps=1, reconstruction_weight=30.0, projection=False)
    return freeze(config)


def _dataset() -> data.Dataset:
    images = np.random.default_rng(0).integers(256, size=(_IMAGES, 32, 32, 3), dtype=np.uint8)
    return data.from_arrays(images, np.arange(_IMAGES) % 10)


def _training(task: Any, initial: Any, shared: dict[str, Any]) -> Work:
    state, steps = [devices.replicate(initial)], itertools.count()

    def advance() -> Any:
        state[0], losses = task.step(state[0], next(steps))
        return losses

    def check() -> np.ndarray:
        return np.ravel(
            jax.tree.leaves(devices.unreplicate([advance() for _ in range(CHECKED_STEPS)]))
        )

    return Work(advance, lambda: jax.block_until_ready(state), check, jax.device_get(shared))


def _classifier(config: Settings) -> Work:
    dataset = _dataset()
    train, inputs = dataset.train, Inputs.of(dataset.train.images, 10)
    labels = np.full((len(train), 10), 0.1, np.float32)
    samples = OmadaSet(train.images, labels, train.labels, train.labels)
    stages = build_augmentations(Ingredients(config, dataset, samples))
    model = Model.from_config(config, inputs)
    task = ClassifierTask(config, dataset, model, stages, loss=built_in_loss(config))
    initial = task.init().device
    shared = {
        "net": config.model.net,
        "settings": config.train.to_dict(),
        "dtype": devices.compute_dtype(config.precision),
        "params": initial[0].variables["params"],
        "inputs": vars(inputs),
        "images": np.array(train.images),
        "labels": np.array(train.labels),
        "rows": np.stack([task.examples(0, step).rows for step in range(20)]),
    }
    return _training(task, initial, shared)


def _generator(config: Settings) -> Work:
    train, settings = _dataset().train, config.generator
    dtype = devices.compute_dtype(config.precision)
    task = GeneratorTask(settings, train, 10, dtype)
    initial = task.init().device
    rows = functools.partial(order.batch_rows, (settings.seed,), len(train), settings.batch_size)
    shared = {
        "settings": settings.to_dict(),
        "dtype": dtype,
        "params": initial.autoencoder["params"],
        "discriminator": initial.discriminator,
        "vectors": initial.singular_vectors,
        "grid": task.architecture.grids[-1],
        "noise": [task.draws(initial.key, step, 0)[0] for step in range(CHECKED_STEPS)],
        "images": np.array(train.images),
        "labels": np.array(train.labels),
        "rows": np.stack([rows(step) for step in range(20)]),
    }
    return _training(task, initial, shared)


def _latent_classifier(config: Settings) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """One that is fitted to overlapping clusters of codes, so that paths cross real boundaries."""
    network = LatentClassifier(Architecture.from_config(config.generator, (32, 32, 3), 10))
    rng, labels = np.random.default_rng(0), np.arange(_PATHS, dtype=np.int32) % 10
    size = config.generator.latent_size
    centres = rng.normal(size=(10, size)) * 3.5 / np.sqrt(size)
    codes = (centres[labels] + rng.normal(size=(_PATHS, size))).astype(np.float32)
    variables, optimiser = network.init(jax.random.key(0), codes[0]), optax.adam(3e-3)

    def loss(variables: Any) -> jax.Array:
        logits: Any = network.apply(variables, codes)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    state, gradient = optimiser.init(variables), jax.jit(jax.grad(loss))
    for _ in range(100):
        updates, state = optimiser.update(gradient(variables), state)
        variables = optax.apply_updates(variables, updates)
    return network, variables, codes, labels


def _attack(config: Settings, cutoff: float = 0.0) -> Work:
    network, variables, starts, labels = _latent_classifier(config)
    settings = dataclasses.replace(config.attack, steps=_PATH_STEPS, cutoff=cutoff)
    walker, numbers = Walker(settings, "entropy", network.apply), np.arange(_PATHS, dtype=np.uint32)
    advance = functools.partial(walker, devices.replicate(variables), numbers, starts, labels)
    targets = advance()[1]

    def check() -> np.ndarray:
        """The draws differ between the sides, so their means are compared."""
        walks, _ = advance()
        moved = np.abs(walks.latents - starts[:, None]).mean()
        probs = jax.nn.softmax(network.apply(variables, walks.end))
        return np.array([moved, (probs * targets).sum(axis=-1).mean(), walks.steps.mean()])

    shared = {"params": variables["params"], "starts": starts, "targets": targets}
    shared |= {"steps": _PATH_STEPS, "samples": settings.samples_per_path}
    return Work(advance, check=check, shared=jax.device_get(shared))


def _augmix(_: Settings) -> Work:
    images, numbers = np.array(_dataset().train.images[:128]), itertools.count()

    def apply(number: jax.Array, images: jax.Array) -> jax.Array:
        return augmix_batch(jax.random.fold_in(jax.random.key(0), number), images / 255)

    compiled = devices.parallel(apply)

    def advance() -> np.ndarray:
        return devices.unreplicate(compiled(*devices.broadcast((np.int32(next(numbers)), images))))

    return Work(advance, shared={"images": images})


def _matmul(config: Settings) -> Work:
    size = 2048 if devices.on_cpu() else 8192
    matrix = jnp.ones((size, size), devices.compute_dtype(config.precision))
    multiply = jax.jit(jnp.matmul)
    return Work(lambda: multiply(matrix, matrix).block_until_ready(), flops=lambda: 2.0 * size**3)
