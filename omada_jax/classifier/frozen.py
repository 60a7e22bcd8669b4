"""Heads that were trained on a frozen backbone's features, as one model of images."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.classifier.features import Extractor
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.patch_features import PatchFeatures
from omada_jax.networks.backbones.backbone import Backbone, Expects
from omada_jax.networks.pretrained import BACKBONE, FROZEN, POOL, Pretrained


def feature_inputs(network: Pretrained) -> Inputs:
    """Features pass for images of one pixel, so that the step and its stages work unchanged."""
    # The step divides images by 255, and this deviation undoes that.
    return Inputs([1, 1, network.head_input_size], network.num_classes, [0.0], [1 / 255])


@dataclasses.dataclass(frozen=True)
class SharedBackbone(Model):
    """The backbone runs once for all members. Only the first copy's variables hold it."""

    network: Pretrained

    @property
    def heads(self) -> Model:
        """The model that is trained."""
        network = self.network.clone(reads_features=True)
        sizes = (self.copies, self.views, self.dropout_rate, self.passes)
        return Model(network, feature_inputs(network), *sizes)

    def extractor(self, variables: Any, cache_dir: str) -> Extractor | PatchFeatures:
        """Of the heads' inputs, from the first copy's variables. It shares training's cache."""
        inputs, network = self.inputs, self.network
        expects = Expects(inputs.image_shape[0], None, "", list(inputs.mean), list(inputs.std))
        backbone = Backbone(network.backbone, variables[FROZEN][BACKBONE], expects, network.origin)
        extractor = Extractor(backbone, inputs, cache_dir, network.patches)
        if network.patches:
            return PatchFeatures(extractor, network.pool, variables[FROZEN][POOL])
        return extractor

    def templates(self) -> list[Any]:
        return [self.template(), *self.heads.templates()[1:]]

    def restore(self, copies: Sequence[Mapping[str, np.ndarray]]) -> list[Any]:
        return [*super().restore(copies[:1]), *self.heads.restore(copies[1:])]

    def count_parameters(self) -> int:
        return self.heads.count_parameters()

    def members(self, copies: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(list(copies), None)]

    def logits(self, variables: Any, images: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Every member's logits, from the `variables` of every copy."""
        given = (variables[0], self.normalise(images / 255), self.layers())
        features: Any = self.network.apply(*given, method="head_inputs")
        heads, features = self.heads, features[:, None, None]
        return jnp.concatenate([heads.logits(v, features, m) for v, m in heads.members(variables)])
