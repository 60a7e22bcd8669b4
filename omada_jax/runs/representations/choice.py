"""Which representation a config asks for. A new kind is a class and a case here."""

from omada_jax.methods import caches_blocks, trains_on_features
from omada_jax.runs.representations.own_latents import PixelsWithOwnGenerator
from omada_jax.runs.representations.pixels import RawPixels
from omada_jax.runs.representations.pretrained import FrozenFeatures, TunedBackbone
from omada_jax.runs.representations.representation import Representation
from omada_jax.runs.representations.tuned_blocks import TunedBlocks
from omada_jax.settings import Settings


def representation_for(settings: Settings) -> type[Representation]:
    if not settings.model.backbone:
        return PixelsWithOwnGenerator if settings.generator.own else RawPixels
    if caches_blocks(settings):
        return TunedBlocks
    return FrozenFeatures if trains_on_features(settings) else TunedBackbone
