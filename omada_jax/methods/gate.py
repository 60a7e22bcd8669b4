"""CAMixup's gate over classes, for any stage that softens labels."""

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Augmentation


class ClassGate(Augmentation):
    """Equation 1 of CAMixup: a class is shut while its accuracy exceeds its confidence."""

    num_classes: int

    def init(self) -> jax.Array:
        return jnp.zeros(self.num_classes, bool)

    def adapt(self, state: np.ndarray, probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        surplus = (probs.argmax(axis=-1) == labels) - probs.max(axis=-1)
        underconfident = np.bincount(labels, surplus, self.num_classes) > 0
        # A class with no validation image gives no reason to change its gate.
        return np.where(np.bincount(labels, minlength=self.num_classes), ~underconfident, state)

    def mixed_classes(self, state: np.ndarray) -> np.ndarray:
        return state.astype(float)
