"""A bundle, opened for use. It imports nothing that its files name. Only a slim one needs ONNX."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.export
import numpy as np
from etils import epath

from omada_jax.bundle import description
from omada_jax.bundle.slim_classifier import SlimClassifier
from omada_jax.bundle.stored_model import StoredModel
from omada_jax.classifier.base import BaseClassifier
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.trained import Classifier, ImageFile, Images
from omada_jax.data import Preprocessing
from omada_jax.decision import Answers, stored
from omada_jax.errors import UserError
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.trained import Generator
from omada_jax.runs.run import Run
from omada_jax.storage import bundles, files

__all__ = ["Bundle", "ImageFile", "load_bundle", "open_classifier"]


class Bundle:
    """Offers what a `Run` does, for the parts that were exported.

    Attributes:
      manifest: The content of `bundle.json`.
    """

    def __init__(self, path: epath.PathLike):
        self.path = _existing_folder(path)
        self.manifest = bundles.read_manifest(self.path)
        self._classifier: BaseClassifier | None = None
        with bundles.reading_manifest(self.path):
            names = self.manifest["class_names"]
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise ValueError("class_names must be a list of texts")
            self.class_names = tuple(names)
            self.preprocessing = Preprocessing.from_dict(self.manifest["preprocessing"])

    def __repr__(self) -> str:
        parts = [name for name in ("classifier", "generator", "omada_set") if name in self.manifest]
        classes = f"{len(self.class_names)} classes of {self.preprocessing.shape}"
        return f"Bundle {self.path}: {', '.join(parts)}; {classes}"

    def predict(self, images: Images) -> np.ndarray:
        """Calibrated probabilities [images, classes], after the preprocessing of training.

        `images` is a batch in an array, a list of image files, or one file or folder.
        """
        self._classifier = self._classifier or self.classifier()
        return self._classifier.predict(images)

    def decide(self, images: Images, adapt: bool = False) -> Answers:
        """Labels, actions, sets and familiarity, by the bundle's own decision."""
        if not (self._classifier and self._classifier.decision):
            self._classifier = self.classifier(decides=True)
        return self._classifier.decide(images, adapt)

    def classifier(self, decides: bool = False) -> BaseClassifier:
        """A damaged decision is left out with a warning, unless the classifier `decides`."""
        part = self._part("classifier", "without --no-classifier")
        if bundles.SLIM in self.manifest["files"]:
            return SlimClassifier(self.path, decides)
        arrays = self._arrays(bundles.WEIGHTS)
        with bundles.reading_manifest(self.path):
            is_own, temperature = part["network"] == description.OWN, part["temperature"]
            model = self._stored_model(part) if is_own else description.model_from(part)
            if not 0 < temperature < math.inf:
                raise ValueError(f"the temperature is {temperature}")
            if len(self.class_names) != model.inputs.num_classes:
                raise ValueError(
                    f"it names {len(self.class_names)} classes, not {model.inputs.num_classes}"
                )
            if self.preprocessing.shape != tuple(model.inputs.image_shape):
                raise ValueError("the preprocessing does not give the network's image size")
            weights = _weights(model, arrays)
        classifier = Classifier(model, weights, self.preprocessing, self.class_names, temperature)
        if bundles.DECISION in (listed := self.manifest["files"]):
            classifier.decision, classifier.reference = stored.read(
                functools.partial(bundles.verified, self.path, self.manifest),
                self.class_names,
                has_reference=bundles.REFERENCE in listed,
                required=decides,
            )
        return classifier

    def generator(self) -> Generator:
        """OMADA's generator, if it was exported."""
        part = self._part("generator", "with --generator")
        with bundles.reading_manifest(self.path):
            architecture = description.architecture_from(part)
        return Generator(architecture, files.unflatten(self._arrays(bundles.GENERATOR)))

    def omada_set(self) -> OmadaSet:
        """OMADA's `images` and `soft_labels`, if they were exported."""
        self._part("omada_set", "with --omada-set")
        return OmadaSet(**self._arrays(bundles.OMADA_SET))

    def _part(self, name: str, how: str) -> dict[str, Any]:
        if name not in self.manifest:
            raise UserError(f"{self.path} holds no {name}. Export the run again {how}.")
        return self.manifest[name]

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        return bundles.read_arrays(self.path, self.manifest, name)

    def _stored_model(self, part: dict[str, Any]) -> StoredModel:
        path = bundles.verified(self.path, self.manifest, bundles.PROGRAM)
        try:
            program = jax.export.deserialize(bytearray(path.read_bytes()))
        except Exception as error:
            raise UserError(
                f"This JAX cannot read {path} ({error}). Install the one that wrote it, "
                f"{self.manifest['versions']['jax']}, or export the run again."
            ) from error
        return StoredModel(
            nn.Module(),
            Inputs(**part["inputs"]),
            **description.members_from(part),
            program=program,
            label=part["label"],
            parameters=part["parameters"],
            bundle=self.path,
        )


def load_bundle(path: epath.PathLike) -> Bundle:
    """Opens a folder that `export` wrote."""
    return Bundle(path)


def open_classifier(path: epath.PathLike, decides: bool = False) -> BaseClassifier:
    """The classifier of a run or of a bundle. If it `decides`, an old run gets a decision."""
    folder = _existing_folder(path)
    if is_bundle(folder):
        return Bundle(folder).classifier(decides)
    if (folder / "config.json").exists():
        run = Run(folder)
        return run.deciding_classifier() if decides else run.classifier()
    raise UserError(
        f"{folder} is neither a run nor a bundle: it has no config.json and no {bundles.MANIFEST}. "
        "Give the --workdir of `omada train` or the --out of `omada export`."
    )


def is_bundle(path: epath.PathLike) -> bool:
    folder = files.absolute(path)
    return (folder / bundles.MANIFEST).exists() or bundles.is_half_moved(folder)


def _existing_folder(path: epath.PathLike) -> epath.Path:
    folder = files.absolute(path)
    if not folder.exists():
        raise UserError(f"{folder} does not exist. Check the path.")
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give the folder of a bundle or a run.")
    return folder


def _weights(model: Model, arrays: dict[str, np.ndarray]) -> list[Any]:
    if isinstance(model, StoredModel):
        return files.as_list(files.unflatten(arrays))
    template = model.templates()
    weights = files.unflatten_like(template, arrays)
    if _shapes(template) != _shapes(weights) or len(_shapes(weights)) != len(arrays):
        raise ValueError(f"its network does not fit {bundles.WEIGHTS}")
    return weights


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(tree)]
