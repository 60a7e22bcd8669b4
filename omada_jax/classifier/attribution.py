"""Where in an image a classifier found the evidence for its answer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.classifier.base import BaseClassifier
from omada_jax.classifier.trained import Classifier
from omada_jax.evaluation.pooling import log_pooled

# The depths of the backbone's blocks whose outputs are examined.
_DEPTHS = (0.5, 0.75)
_WINDOWS = 7


class Attribution:
    """By gradients in a backbone. Any other classifier is shown the image with parts covered."""

    def __init__(self, classifier: BaseClassifier):
        self._classifier, self._by_gradient = classifier, None
        if isinstance(classifier, Classifier) and classifier.has_backbone:
            self._model: Any = classifier.model
            self._weights = jax.device_put(classifier.model.members(classifier.weights)[0][0])
            self._by_gradient = jax.jit(self._gradient_map)

    def __call__(self, image: np.ndarray, answer: int) -> np.ndarray:
        """A coarse map [rows, columns] from 0 to 1, for a prepared image and a class."""
        if self._by_gradient:
            found = np.asarray(self._by_gradient(self._weights, image[None], answer))
        else:
            found = self._occlusion_map(image, answer)
        found = np.maximum(found, 0)
        return found / max(found.max(), 1e-12)

    def _gradient_map(self, weights: Any, images: jax.Array, answer: jax.Array) -> jax.Array:
        """To first order, how far the answer's log-odds fall if a patch becomes the mean one."""
        model = self._model
        backbone = model.network.backbone
        blocks = {backbone.blocks[max(0, round(d * len(backbone.blocks)) - 1)] for d in _DEPTHS}

        def log_odds(nudges: dict[str, jax.Array]) -> tuple[jax.Array, dict[str, jax.Array]]:
            outputs = {}

            def nudged(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
                result, name = call(*args, **kwargs), context.module.name
                if name in blocks and context.method_name == "__call__":
                    result = outputs[name] = result + nudges.get(name, 0)
                return result

            with nn.intercept_methods(nudged):
                logits = model.logits(weights, images)[:, 0].mean(axis=0)
            others = jnp.where(jnp.arange(len(logits)) == answer, -jnp.inf, logits)
            return logits[answer] - jax.nn.logsumexp(others), outputs

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(log_odds, {})[1])
        slopes, outputs = jax.grad(log_odds, has_aux=True)(zeros)
        maps = []
        for name in blocks:
            values, slope = outputs[name][0], slopes[name][0]
            if values.ndim == 2:  # A transformer's tokens, of which the patches are the last.
                rows, columns = (side // backbone.patch for side in images.shape[1:3])
                values, slope = (
                    x[-rows * columns :].reshape(rows, columns, -1) for x in (values, slope)
                )
            maps.append(((values - values.mean(axis=(0, 1))) * slope).sum(axis=-1))
        shape = max(own.shape for own in maps)
        return jnp.stack([jax.image.resize(own, shape, "linear") for own in maps]).sum(axis=0)

    def _occlusion_map(self, image: np.ndarray, answer: int) -> np.ndarray:
        """Each window covers two cells by two of a grid, with the image's mean colour."""
        cells = min(_WINDOWS + 1, *image.shape[:2])
        rows, columns = (np.linspace(0, side, cells + 1).astype(int) for side in image.shape[:2])
        corners = [(r, c) for r in range(max(1, cells - 1)) for c in range(max(1, cells - 1))]
        covered = np.repeat(image[None], len(corners) + 1, axis=0)
        for own, (r, c) in zip(covered[1:], corners, strict=True):
            window = (slice(*e[[n, min(n + 2, cells)]]) for e, n in ((rows, r), (columns, c)))
            own[tuple(window)] = image.mean(axis=(0, 1))
        logs = log_pooled(self._classifier.logits(covered))
        odds = logs[:, answer] - np.logaddexp.reduce(np.delete(logs, answer, axis=1), axis=1)
        totals, counts = np.zeros((2, cells, cells))
        for fall, (r, c) in zip(odds[0] - odds[1:], corners, strict=True):
            totals[r : r + 2, c : c + 2] += fall
            counts[r : r + 2, c : c + 2] += 1
        return totals / counts
