"""A slim bundle's classifier, which ONNX Runtime computes."""

import functools
from pathlib import Path

import numpy as np
from etils import epath

from omada_jax.classifier.base import BaseClassifier, Images
from omada_jax.decision import stored
from omada_jax.errors import UserError
from omada_jax.serving.onnx_model import OnnxModel, Outputs
from omada_jax.storage import bundles, files


class SlimClassifier(BaseClassifier):
    """Its graph is fixed, so images that calibrate it do not become familiar."""

    def __init__(self, folder: epath.Path, decides: bool = False):
        if not files.is_local(folder):
            raise UserError(f"{folder} is a slim bundle in a bucket. Copy it to a disk first.")
        self._model = model = OnnxModel(Path(folder), decides=False)
        super().__init__(model.preprocessing, model.class_names, model.temperature)
        self.folder, self.manifest = folder, model.manifest
        if bundles.DECISION in self.manifest["files"]:
            locate = functools.partial(bundles.verified, folder, self.manifest)
            self.decision = stored.read(locate, self.class_names, False, decides)[0]

    def __repr__(self) -> str:
        kind = "int8" if self.manifest["slim"]["int8"] else "float32"
        return f"Classifier: {len(self.class_names)} classes of {self.preprocessing.shape}, {kind}"

    def logits(self, images: Images) -> np.ndarray:
        return self._outputs(images).logits

    def logits_and_familiarity(self, images: Images) -> tuple[np.ndarray, np.ndarray | None]:
        return self._outputs(images)[:2]

    def embed(self, images: Images) -> np.ndarray:
        return np.asarray(self._outputs(images).features)

    @property
    def seen(self) -> np.ndarray | None:
        if bundles.SEEN not in self.manifest["files"]:
            return None
        return bundles.read_arrays(self.folder, self.manifest, bundles.SEEN)["seen"]

    @property
    def has_backbone(self) -> bool:
        return "origin" in self.manifest["classifier"]

    @property
    def weighs_top_logit(self) -> bool:
        return bool(self.manifest["slim"].get("top_logit"))

    def fingerprint(self) -> str:
        return self.manifest["files"][bundles.SLIM]

    def _outputs(self, images: Images) -> Outputs:
        return self._model.run(self._prepared(images))
