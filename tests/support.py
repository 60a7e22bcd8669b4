"""What the training tests share."""

import contextlib
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from omada_jax import data
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.config import load_config
from omada_jax.config.defaults import freeze
from omada_jax.methods import Ingredients, build_augmentations, built_in_loss
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.runtime import devices, loop
from omada_jax.storage import files

TINY = str(Path(__file__).with_name("tiny.py"))
BACKBONE = str(Path(__file__).with_name("backbones") / "reference" / "dinov2")


class Shallow(nn.Module):
    """Every kind of layer and every mixing site, at the least cost to compile."""

    num_classes: int

    @nn.compact
    def __call__(self, x, layers):
        x = layers.site(1, layers.norm_relu(layers.conv(2, size=1)(layers.site(0, x))))
        x = layers.site(2, layers.dropout(x.reshape(len(x), -1)))
        return layers.dense(self.num_classes)(x)


def tiny_config(choices="", **overrides):
    """`train__epochs=2` sets `train.epochs`."""
    settings = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_config(f"{TINY}:{choices}", settings)


def photo_config(choices="", source="", **overrides):
    """The photos config, on a tiny random backbone."""
    small = {"model.backbone": BACKBONE, "model.width": 32, "evaluation.bootstrap": 0}
    small |= {"data.image_size": 56}
    small |= {"train.epochs": 2, "train.batch_size": 8, "train.learning_rate": 0.01}
    small |= {"generator.steps": 20, "generator.hidden": 32, "generator.learning_rate": 0.01}
    small |= {"data.source": source, "attack.step_size": 0.1, "runtime.checkpoint_seconds": 0}
    settings = small | {key.replace("__", "."): value for key, value in overrides.items()}
    return load_config(f"photos:{choices}", {key: str(value) for key, value in settings.items()})


def write_photos(folder, each=20, seed=0):
    """Three classes of noisy colour, in several sizes."""
    rng = np.random.default_rng(seed)
    for channel, name in enumerate(("red", "green", "blue")):
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(160, size=(*rng.integers(30, 60, 2), 3), dtype=np.uint8)
            pixels[..., channel] += 90
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def random_set(dataset, size=40):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(size, *dataset.image_shape), dtype=np.uint8)
    labels = rng.dirichlet(np.ones(dataset.num_classes), size).astype(np.float32)
    return OmadaSet(images, labels, np.arange(size), np.ones(size, np.int32))


def shallow_task(config):
    config = freeze(config)
    dataset = data.load(config.data)
    model = Model.from_config(config, Inputs.of(dataset.train.images, dataset.num_classes))
    model = Model(**{**vars(model), "network": Shallow(dataset.num_classes)})
    stages = build_augmentations(Ingredients(config, dataset, random_set(dataset)))
    return ClassifierTask(config, dataset, model, stages, loss=built_in_loss(config))


def run_loop(task, folder, checkpoint_seconds=1000):
    return loop.run(task, loop.Settings(files.absolute(folder), checkpoint_seconds))


def train_in_memory(task):
    """The loop without its checkpoints and logs."""
    state, host = task.init()
    state = devices.replicate(state)
    for step in range(task.steps):
        state, _ = task.step(state, step)
        if (step + 1) % task.evaluate_every == 0:
            state, assess = task.evaluate(state, step + 1)
            host, _ = assess(host)
    return loop.State(devices.unreplicate(state), host)


def assert_trees_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@contextlib.contextmanager
def compilations():
    """Collects JAX's log line for each program that it lowers."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger = logging.getLogger("jax")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        with jax.log_compiles():
            yield lambda name: sum(bool(re.match(rf"Compiling (\w+\()?{name}\b", x)) for x in lines)
    finally:
        logger.handlers, logger.propagate = before


def start(choices, workdir, *flags, devices=1, **options):
    """`python -m omada_jax.main` on the tiny config, in a process of its own."""
    flags = (f"--config={TINY}:{choices}", f"--workdir={workdir}", *flags)
    return start_command(*flags, devices=devices, **options)


def start_command(*flags, devices=1, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "omada_jax.main", *flags],
        env={**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def logits_of(workdir):
    return np.load(Path(workdir, "predictions", "test.npz"))["logits"]
