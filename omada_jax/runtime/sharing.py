"""Inside a step: the rows of the global batch that one device holds."""

import dataclasses

import jax
import jax.numpy as jnp

from omada_jax.runtime import devices


@dataclasses.dataclass(frozen=True)
class Share:
    """One of so many equal `parts` of the global batch. One part is all of it, on any device."""

    parts: int = 1

    def total(self, rows: jax.Array) -> int:
        """The size of the global batch."""
        return len(rows) * self.parts

    def positions(self, rows: jax.Array) -> jax.Array:
        """Where each row stands in the global batch."""
        return self.of(jnp.arange(self.total(rows)))

    def of(self, everyone: jax.Array, axis: int = 0) -> jax.Array:
        """These rows' part of what was drawn for the global batch."""
        return everyone if self.parts == 1 else devices.local_rows(everyone, axis)

    def gathered(self, rows: jax.Array, axis: int = 0) -> jax.Array:
        return rows if self.parts == 1 else devices.global_rows(rows, axis)

    def mirrored(self, rows: jax.Array) -> jax.Array:
        """Each row's partner, in the global batch reversed."""
        return rows[::-1] if self.parts == 1 else devices.reversed_rows(rows)


WHOLE = Share()
