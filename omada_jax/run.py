"""A run's folder, opened for use: its metrics, classifier, generator, set and data."""

from typing import Any, Literal

from etils import epath

from omada_jax import data, workdir
from omada_jax.attack.omada_set import OmadaSet
from omada_jax.classifier import task
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.trained import Classifier
from omada_jax.config.loading import with_defaults
from omada_jax.errors import UserError, unknown_choice
from omada_jax.generator.networks import Architecture
from omada_jax.generator.trained import Generator
from omada_jax.runtime import artefacts, files


class Run:
    """Reads only, so it can open a run that is still training."""

    def __init__(self, folder: epath.PathLike):
        self.workdir = files.absolute(folder)
        self._record = workdir.read_record(self.workdir)
        self.config = with_defaults(self._record["config"]).lock()
        self.class_names = tuple(self._record["dataset"]["class_names"])
        self.preprocessing = data.Preprocessing.from_dict(self._record["dataset"]["preprocessing"])
        self._inputs = Inputs(**self._record["dataset"]["inputs"])

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        if not (self.workdir / "metrics.json").exists():
            raise UserError(f"{self.workdir} has not finished. Run its command again to resume.")
        return files.read_json(self.workdir / "metrics.json")

    def classifier(self, checkpoint: Literal["best", "last"] | None = None) -> Classifier:
        """By default, the weights and the temperature that the run's metrics describe.

        The other checkpoint comes with a temperature of 1, until it is calibrated.
        """
        used = self.config.train.checkpoint
        which = checkpoint or used
        if which not in ("best", "last"):
            raise unknown_choice("checkpoint", which, ("best", "last"))
        temperature = self.metrics["temperature"]
        examples = self._record["dataset"]["counts"]["train"]
        stored = task.final_checkpoint(self.workdir, self.config.train, examples)
        if stored is None:
            raise UserError(
                f"The final checkpoint of {self.workdir} is missing or damaged. Run its command "
                "again to make it anew."
            )
        return Classifier(
            Model.from_config(self.config, self._inputs),
            task.weights_in(files.unflatten(stored.arrays), which),
            self.preprocessing,
            self.class_names,
            temperature if which == used else 1.0,
        )

    def generator(self) -> Generator:
        shape = Architecture.from_config(
            self.config.generator, tuple(self._inputs.image_shape), self._inputs.num_classes
        )
        return Generator(shape, files.unflatten(self._artefact("generator", "generator").arrays))

    def omada_set(self) -> OmadaSet:
        return OmadaSet(**self._artefact("set", "OMADA set").arrays)

    def dataset(self, source: str | None = None) -> data.Dataset:
        """The run's splits, read again. Give `source` if the data has moved."""
        settings = self.config.data.to_dict()
        settings["source"] = source or self._record["dataset"]["source"]
        if not settings["source"]:
            raise UserError(f"{self.workdir} was trained on arrays from Python. Use those again.")
        dataset = data.load(settings)
        if dataset.train.fingerprint() != self._record["dataset"]["fingerprints"]["train"]:
            raise UserError(f"{settings['source']} does not hold the images that this run saw.")
        return dataset

    def _artefact(self, kind: str, description: str) -> artefacts.Artefact:
        manifests = sorted(self.workdir.glob(f"artefacts/{kind}-*/manifest.json"))
        if not manifests:
            raise UserError(
                f"{self.workdir} has no {description}. Only OMADA methods make one, and this "
                f"run's method is {self.config.method}; or else it has not come that far."
            )
        return artefacts.read(manifests[0].parent)
