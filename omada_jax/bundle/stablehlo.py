"""StableHLO programs, as `jax.export` serialises them.

Each takes the arrays of an `.npz` file and then a batch. Weights are arguments rather than
constants, so they are not stored once more and no size limit applies.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from omada_jax.bundle.portable import portable
from omada_jax.classifier.trained import Classifier
from omada_jax.networks.own import OwnNetwork
from omada_jax.omada.generator.trained import Generator
from omada_jax.storage import files

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def classifier_program(classifier: Classifier) -> bytes:
    """(weights, uint8 images) to (calibrated probabilities, each member's logits)."""
    model = classifier.model

    # Under jit the network is traced and stored once, however many members call it.
    @jax.jit
    def network(variables: Any, images: jax.Array, mask: Any) -> jax.Array:
        if not isinstance(model.network, OwnNetwork):
            return model.logits(variables, images, mask)
        # Image by image, since code such as `len(images)` fails on a batch of no fixed size.
        each = jax.vmap(lambda image: model.logits(variables, image[None], mask)[:, 0], out_axes=1)
        return each(images)

    def predict(copies: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = jnp.concatenate([network(v, images, mask) for v, mask in model.members(copies)])
        pooled = jax.nn.logsumexp(jax.nn.log_softmax(logits), axis=0)
        return jax.nn.softmax(pooled / classifier.temperature), logits

    return _serialise(predict, classifier.weights, classifier.preprocessing.shape, np.uint8)


def generator_programs(generator: Generator) -> dict[str, bytes]:
    def classify(variables: Any, codes: jax.Array) -> jax.Array:
        return jax.nn.softmax(generator.pure_logits(variables, codes))

    weights, shape = generator.variables, generator.architecture
    return {
        "encoder": _serialise(generator.pure_encode, weights, shape.image_shape, np.uint8),
        "decoder": _serialise(generator.pure_decode, weights, (shape.latent_size,), np.float32),
        "latent_classifier": _serialise(classify, weights, (shape.latent_size,), np.float32),
    }


def _serialise(
    function: Callable[[Any, jax.Array], Any],
    weights: Any,
    row_shape: tuple[int, ...],
    dtype: type,
) -> bytes:
    def predict(arrays: Any, batch: jax.Array) -> Any:
        return function(files.unflatten_like(weights, arrays), batch)

    shapes = {
        name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in files.flatten(weights).items()
    }
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *row_shape), dtype)
    with portable():
        exported = jax.export.export(jax.jit(predict), platforms=_PLATFORMS)(shapes, batch)
    return bytes(exported.serialize())
