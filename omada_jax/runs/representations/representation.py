"""What a representation of the images must supply, and its latent space for OMADA."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
from etils import epath

from omada_jax.classifier.descriptors import Describer
from omada_jax.classifier.model import Inputs, Model
from omada_jax.data import Dataset, Preprocessing
from omada_jax.data.assembly import Framing
from omada_jax.data.images.lazy import Pixels
from omada_jax.omada.attack.explore import Exploration
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.trained import Generator
from omada_jax.reports.inputs import LatentWording
from omada_jax.runtime import loop
from omada_jax.settings import Settings
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.decisions import Describe
    from omada_jax.runs.learners.learner import Learner
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.phases.phase import Prepared, Trial
    from omada_jax.runs.plan import Plan
    from omada_jax.runs.representations.features import Features


class LatentSpace(Protocol):
    """Where OMADA's attack takes place."""

    wording: LatentWording

    def require_generator(self) -> None:
        """Raises `UserError` unless its codes can be decoded into images."""

    def describe(self, plan: Plan) -> tuple[str, str]:
        """Its row of the plan."""

    def check(self, plan: Plan) -> None:
        """Raises `UserError`, before any work, if it does not fit the images."""

    def dataset(self, plan: Plan) -> Dataset:
        """What its generator encodes."""

    def task(self, plan: Plan) -> loop.Task: ...

    def weights_in(self, state: Any) -> dict[str, np.ndarray]:
        """What is kept of the task's device state."""

    def train(self, plan: Plan) -> Artefact:
        """Those weights after the whole task, with its `history` and `seconds`."""

    def generator(self, plan: Plan, weights: Mapping[str, np.ndarray]) -> Generator: ...

    def judge(self, plan: Plan, generator: Generator) -> dict[str, Any]:
        """Sections for the run's metrics. Each lists the checks that it fails as `problems`."""

    def time_checks(self, plan: Plan, generator: Generator) -> float:
        """How many seconds it will take to watch and judge such a generator."""

    def judge_set(self, plan: Plan, made: Prepared, relabelled: bool) -> None:
        """Adds to the attack's own figures, in `made.metrics["omada_set"]`, in the same way."""

    def pictures(self, plan: Plan, generator: Generator, decoded: np.ndarray) -> np.ndarray:
        """Images that show a person what the generator decoded."""

    def figures(
        self, plan: Plan, generator: Generator, paths: list[Exploration]
    ) -> dict[str, bytes]: ...


class Representation(abc.ABC):
    """The class says how to read the images and build the model, and an instance serves one plan.

    The methods that have a body suit a learner that takes the images themselves.

    Attributes:
      auditor: The learner that cross-fits an audit's predictions.
      is_for_photos: Whether runs are short and folders grow. Then every run says how long it will
        take, and a default workdir that saw other images gives way to a new one.
    """

    latent_space: ClassVar[LatentSpace]
    auditor: ClassVar[Learner]
    is_for_photos: ClassVar[bool]
    features: Features | None = None

    @staticmethod
    @abc.abstractmethod
    def framing(settings: Settings, parts: Parts, run: epath.Path) -> Framing | None:
        """What chooses the images' preprocessing, if the `data` keys alone do not."""

    @staticmethod
    @abc.abstractmethod
    def inputs(parts: Parts, dataset: Dataset) -> Inputs: ...

    @staticmethod
    @abc.abstractmethod
    def whole_model(settings: Settings, parts: Parts, inputs: Inputs, labelled: int) -> Model:
        """From images to logits. `labelled` counts the training and the validation images."""

    @classmethod
    @abc.abstractmethod
    def on(
        cls, dataset: Dataset, settings: Settings, parts: Parts, features: Features | None
    ) -> Representation:
        """Computes nothing yet. `features` are those of another plan on the same images."""

    @staticmethod
    def framed(dataset: Dataset, seen: Preprocessing) -> Dataset:
        """A data set from Python, as the run saw it."""
        return dataset

    @staticmethod
    def learners_part(whole: Model) -> Model:
        return whole

    @staticmethod
    def whole_weights(whole: Model, parts: Parts) -> dict[str, np.ndarray]:
        """The whole model's arrays where the learner's model has none."""
        return {}

    def trained_on(self, dataset: Dataset) -> Dataset:
        """The learner's inputs for the plan's data set."""
        return dataset

    def prepare(self, dataset: Dataset) -> None:  # noqa: B027
        """Before training: computes in bulk what the steps would ask for one image at a time."""

    def of(self, images: Pixels) -> Pixels:
        """The learner's inputs for any other images."""
        return images

    def as_inputs(self, plan: Plan, samples: OmadaSet) -> OmadaSet:
        """The learner's inputs for samples of the latent space."""
        return samples

    def starting_weights(self, model: Model) -> dict[str, np.ndarray]:
        """Arrays, by name, that replace the model's random ones."""
        return {}

    def describer(self, model: Model, variables: Any) -> Describe:
        """From the learner's inputs to the descriptors by which familiarity is judged."""
        return Describer(model, variables)

    def embedder(self, model: Model, variables: Any) -> Describe:
        """From the learner's inputs to the network's own features, as `Classifier.embed` has."""
        return self.describer(model, variables)

    @abc.abstractmethod
    def fixed_descriptors(self, plan: Plan) -> np.ndarray:
        """For all three splits, descriptors that owe nothing to the run's training."""

    @abc.abstractmethod
    def network_name(self, settings: Settings) -> str: ...

    def describe(self, plan: Plan) -> list[tuple[str, str]]:
        """Its rows of the plan."""
        return []

    def time(self, plan: Plan, trial: Trial) -> Plan:
        """Notes how long its own work will take. Returns a plan that can be tried without it."""
        return plan

    @property
    def seconds(self) -> dict[str, float]:
        """What its own work has taken, for `timing.json`."""
        return {}
