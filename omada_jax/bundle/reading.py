"""A bundle, opened for use. This reads only JSON and arrays, and needs no ONNX package."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from omada_jax.attack.omada_set import OmadaSet
from omada_jax.bundle import description, layout
from omada_jax.classifier.trained import Classifier
from omada_jax.data import Preprocessing, list_images, read_image
from omada_jax.errors import UserError
from omada_jax.generator.trained import Generator
from omada_jax.run import Run
from omada_jax.runtime import files

ImageFile = str | os.PathLike[str]


class Bundle:
    """Offers what a `Run` does, for the parts that were exported.

    Attributes:
      manifest: The content of `bundle.json`.
    """

    def __init__(self, path: epath.PathLike):
        self.path = _existing_folder(path)
        self.manifest = layout.read_manifest(self.path)
        with self._reading_manifest():
            names = self.manifest["class_names"]
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise ValueError("class_names must be a list of texts")
            self.class_names = tuple(names)
            self.preprocessing = Preprocessing.from_dict(self.manifest["preprocessing"])

    def predict(self, images: np.ndarray | ImageFile | Sequence[ImageFile]) -> np.ndarray:
        """Calibrated probabilities [images, classes], after the preprocessing of training.

        `images` is a batch in an array, a list of image files, or one file or folder.
        """
        return self._classifier.predict(self._batch(images))

    def classifier(self) -> Classifier:
        part = self._part("classifier", "without --no-classifier")
        arrays = self._arrays(layout.WEIGHTS)
        with self._reading_manifest():
            model, temperature = description.model_from(part), part["temperature"]
            if not 0 < temperature < math.inf:
                raise ValueError(f"the temperature is {temperature}")
            if len(self.class_names) != model.inputs.num_classes:
                raise ValueError(
                    f"it names {len(self.class_names)} classes, not {model.inputs.num_classes}"
                )
            if self.preprocessing.shape != tuple(model.inputs.image_shape):
                raise ValueError("the preprocessing does not give the network's image size")
            template = [jax.eval_shape(model.init, jax.random.key(0))] * model.copies
            weights = files.unflatten_like(template, arrays)
            if _shapes(template) != _shapes(weights) or len(_shapes(weights)) != len(arrays):
                raise ValueError(f"its network does not fit {layout.WEIGHTS}")
        return Classifier(model, weights, self.preprocessing, self.class_names, temperature)

    def generator(self) -> Generator:
        part = self._part("generator", "with --generator")
        with self._reading_manifest():
            architecture = description.architecture_from(part)
        return Generator(architecture, files.unflatten(self._arrays(layout.GENERATOR)))

    def omada_set(self) -> OmadaSet:
        self._part("omada_set", "with --omada-set")
        return OmadaSet(**self._arrays(layout.OMADA_SET))

    @functools.cached_property
    def _classifier(self) -> Classifier:
        return self.classifier()

    def _batch(self, images: Any) -> Any:
        if isinstance(images, str | os.PathLike):
            images = list_images(os.fspath(images))
        if len(images) and isinstance(images[0], str | os.PathLike):
            return np.stack([read_image(file, self.preprocessing) for file in images])
        return images

    def _part(self, name: str, how: str) -> dict[str, Any]:
        if name not in self.manifest:
            raise UserError(f"{self.path} holds no {name}. Export the run again {how}.")
        return self.manifest[name]

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        path = self.path / name
        if not path.exists():
            raise layout.damaged(self.path, f"{name} is missing")
        if layout.checksum(path) != self.manifest["files"].get(name):
            raise layout.damaged(path, f"its checksum is not the one in {layout.MANIFEST}")
        return files.read_arrays(path)

    @contextlib.contextmanager
    def _reading_manifest(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise layout.damaged(self.path / layout.MANIFEST, reason) from error


def load_bundle(path: epath.PathLike) -> Bundle:
    """Opens a folder that `export` wrote."""
    return Bundle(path)


def open_classifier(path: epath.PathLike) -> Classifier:
    """The classifier of a run or of a bundle."""
    folder = _existing_folder(path)
    if (folder / layout.MANIFEST).exists():
        return Bundle(folder).classifier()
    if (folder / "config.json").exists():
        return Run(folder).classifier()
    raise UserError(
        f"{folder} is neither a run nor a bundle: it has no config.json and no {layout.MANIFEST}. "
        "Give the --workdir of `omada train` or the --out of `omada export`."
    )


def _existing_folder(path: epath.PathLike) -> epath.Path:
    folder = files.absolute(path)
    if not folder.exists():
        raise UserError(f"{folder} does not exist. Check the path.")
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Give the folder of a bundle or a run.")
    return folder


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(tree)]
