"""`generator.own`: the codes of a user's autoencoder as OMADA's latent space."""

from __future__ import annotations

import dataclasses
import functools
import time
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.config import modules
from omada_jax.config.defaults import freeze
from omada_jax.config.loading import with_defaults
from omada_jax.data import Preprocessing, Split
from omada_jax.errors import UserError
from omada_jax.networks.pretrained import FROZEN
from omada_jax.omada.attack.own_autoencoder import CodeClassifier, OwnAutoencoder, OwnGenerator
from omada_jax.reports.inputs import LatentWording
from omada_jax.runs.representations import latent_head
from omada_jax.runs.representations.pixels import GeneratorLatents, RawPixels
from omada_jax.settings import Settings
from omada_jax.storage import files
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.identity import Record
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.plan import Plan

KEY = "generator.own"
_IMAGES_TO_CHECK, _IMAGES_TO_PROBE = 32, 8
# Building one may load gigabytes, and a comparison plans each run several times.
_BUILT: weakref.WeakKeyDictionary[Parts, OwnAutoencoder] = weakref.WeakKeyDictionary()


def _built(parts: Parts, settings: Settings, inputs: Inputs) -> OwnAutoencoder:
    """A class is built with those of `image_shape` and the own.* keys that it asks for."""
    if parts not in _BUILT:
        blamed = functools.partial(parts.code[KEY].blamed_for, "cannot be used")
        part, shape = parts.loaded[KEY], tuple(inputs.image_shape)
        with blamed():
            if not all(callable(getattr(part, name, None)) for name in ("encode", "decode")):
                raise UserError("It needs the methods encode(images) and decode(codes).")
            if isinstance(part, type):
                values = {**settings.own, "image_shape": shape}
                part = part(**{n: values[n] for n in modules.parameters(part) if n in values})
        _BUILT[parts] = OwnAutoencoder(part, shape, blamed)
    return _BUILT[parts]


def _generator(autoencoder: OwnAutoencoder, weights: Mapping[str, np.ndarray]) -> OwnGenerator:
    variables = files.unflatten(weights)
    if probe := variables.pop("probe", None):
        autoencoder.check_unchanged(probe)
    return OwnGenerator(autoencoder, variables)


def reopened(run: epath.Path, record: Record, weights: Mapping[str, np.ndarray]) -> OwnGenerator:
    """A stored run's generator, with the source that it was trained with."""
    from omada_jax.runs.parts import Parts  # It chooses among the representations.

    settings, inputs = (
        freeze(with_defaults(record["config"])),
        Inputs(**record["dataset"]["inputs"]),
    )
    return _generator(_built(Parts.as_trained(KEY, run, record), settings, inputs), weights)


class OwnLatents(GeneratorLatents):
    """Only a latent classifier is trained. The checks and figures are those of our generator."""

    wording = LatentWording("a typical code")

    def describe(self, plan: Plan) -> tuple[str, str]:
        steps = plan.settings.generator.steps
        return "generator", f"yours, and a latent classifier of {steps:,} steps"

    def check(self, plan: Plan) -> None:
        _autoencoder(plan).check(_some(plan.dataset.train, _IMAGES_TO_CHECK))

    def task(self, plan: Plan) -> ClassifierTask:
        """For estimates: it repeats the codes of a few images."""
        codes = _autoencoder(plan).encode(_some(plan.dataset.train, _IMAGES_TO_CHECK))
        splits = plan.dataset.train, plan.dataset.validation
        return _task(plan, *(np.resize(codes, (len(split), codes.shape[1])) for split in splits))

    def weights_in(self, state: Any) -> dict[str, np.ndarray]:
        return files.flatten(state[0].variables)

    def train(self, plan: Plan) -> Artefact:
        autoencoder, dataset, start = _autoencoder(plan), plan.dataset, time.monotonic()
        codes = [autoencoder.encode(split.images) for split in (dataset.train, dataset.validation)]
        encoding = time.monotonic() - start
        head = latent_head.trained(_task(plan, *codes), plan.loop_settings)
        probe = files.flatten({"probe": autoencoder.probe(_some(dataset.train, _IMAGES_TO_PROBE))})
        seconds = {"seconds": head.details["seconds"] + encoding}
        return Artefact({**head.arrays, **probe}, {**head.details, **seconds})

    def generator(self, plan: Plan, weights: Mapping[str, np.ndarray]) -> OwnGenerator:
        return _generator(_autoencoder(plan), weights)

    def time_checks(self, plan: Plan, generator: Any) -> float:
        """With the encoding of the images, which `task` leaves out."""
        few, start = _some(plan.dataset.train, _IMAGES_TO_CHECK), time.monotonic()
        generator.encode(few)
        images = len(plan.dataset.train) + 3 * len(plan.dataset.validation)
        return (time.monotonic() - start) * images / len(few) + plan.judge.time(1)


class PixelsWithOwnGenerator(RawPixels):
    latent_space = OwnLatents()


def _autoencoder(plan: Plan) -> OwnAutoencoder:
    return _built(plan.parts, plan.settings, plan.model.inputs)


def _some(split: Split, count: int) -> np.ndarray:
    return np.asarray(split.images[:: -(-len(split) // count)])


def _task(plan: Plan, train: np.ndarray, validation: np.ndarray) -> ClassifierTask:
    images, size = plan.dataset, train.shape[1]
    dataset = dataclasses.replace(
        images,
        train=dataclasses.replace(images.train, images=train[:, None, None]),
        validation=dataclasses.replace(images.validation, images=validation[:, None, None]),
        preprocessing=Preprocessing(1, 1, size),
    )
    # The step divides images by 255, and this deviation undoes that.
    inputs = Inputs([1, 1, size], images.num_classes, [0.0], [1 / 255])
    model = Model(CodeClassifier(images.num_classes, plan.settings.generator.hidden), inputs)
    scale = train.std(axis=0)
    # A number that never varies must not be blown up to the size of the others.
    scale = np.maximum(scale, 1e-3 * (scale.max() or 1))
    start = {f"{FROZEN}.mean": train.mean(axis=0), f"{FROZEN}.scale": scale}
    return latent_head.task(plan.settings, dataset, model, start)
