"""A user's function as a stage of a method."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from omada_jax.errors import UserError
from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class FunctionStage(Augmentation):
    function: Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        result = self.function(key, batch.images, batch.targets)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError("It must return a pair: (images, targets).")
        return batch.replace(images=result[0], targets=result[1])
