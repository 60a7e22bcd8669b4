"""A user's network as a bundle holds it: a StableHLO program, with none of the user's code."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.export
from etils import epath

from omada_jax.classifier.model import Model
from omada_jax.storage import files


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel(Model):
    """One call of the program gives every member's logits. It cannot be trained."""

    program: jax.export.Exported = dataclasses.field(repr=False)
    label: str
    parameters: int
    bundle: epath.Path

    def members(self, copies: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(list(copies), None)]

    def logits(self, variables: Any, images: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        return self.program.call(files.named_leaves(variables), images)[1]

    def count_parameters(self) -> int:
        return self.parameters
