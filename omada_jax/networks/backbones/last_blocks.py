"""Any backbone, cut before its last blocks, so that the others need to see an image only once."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class LastBlocks:
    """Stands in for the backbone `whole`, on the rows that `before` gives.

    Each feature comes from the output of one block. So the features are the sum of what the blocks
    on either side of the cut add to those of a backbone whose blocks all give zeros.
    """

    whole: Any
    count: int
    image_shape: Sequence[int]

    @property
    def blocks(self) -> list[str]:
        return self.whole.blocks

    @property
    def feature_sizes(self) -> list[int]:
        return self.whole.feature_sizes

    def clone(self, **changes: Any) -> "LastBlocks":
        return dataclasses.replace(self, whole=self.whole.clone(**changes))

    def init(self, key: jax.Array, rows: jax.Array) -> Any:
        """Without the earlier blocks, which would only fill memory and checkpoints."""
        params = self.whole.init(key, self._blank(rows))["params"]
        return {"params": {k: v for k, v in params.items() if k not in self.blocks[: -self.count]}}

    def before(self, variables: Any, images: jax.Array) -> jax.Array:
        """[images, 1, size, 1]: the earlier blocks' part of the features, then their output."""
        reached: list[jax.Array] = []

        def note(x: jax.Array) -> jax.Array:
            reached.append(x)
            return x

        early = self._through(self.blocks[: -self.count], variables, images, note)
        early -= self._through((), variables, images, lambda x: x)
        return jnp.concatenate([early, jax.lax.collapse(reached[0], 1)], axis=1)[:, None, :, None]

    def apply(self, variables: Any, rows: jax.Array) -> jax.Array:
        early, reached = jnp.split(rows[:, 0, :, 0], [sum(self.feature_sizes)], axis=1)
        last, blank = self.blocks[-self.count :], self._blank(rows)
        shapes = jax.eval_shape(self.whole.init, jax.random.key(0), blank)["params"]
        variables = {"params": jax.tree.map(jnp.zeros_like, shapes) | variables["params"]}
        return early + self._through(last, variables, blank, lambda x: reached.reshape(x.shape))

    def _blank(self, rows: jax.Array) -> jax.Array:
        return jnp.zeros((len(rows), *self.image_shape[:2], 3))

    def _through(
        self,
        running: Collection[str],
        variables: Any,
        images: jax.Array,
        at_cut: Callable[[jax.Array], jax.Array],
    ) -> jax.Array:
        """The features if only those blocks run. The compiler drops the work of the others."""

        def intercept(call: Any, arguments: Any, options: Any, context: Any) -> Any:
            name = context.module.name
            if name not in self.blocks or context.method_name != "__call__":
                return call(*arguments, **options)
            (x,) = arguments
            output = call(at_cut(x) if name == self.blocks[-self.count] else x)
            return output if name in running else jnp.zeros_like(output)

        with nn.intercept_methods(intercept):
            return self.whole.apply(variables, images)
