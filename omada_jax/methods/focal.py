"""Focal loss, with the γ for each sample that Mukhoti and others (2020) call FLSD-53."""

import jax
import jax.numpy as jnp

NAME = "focal"
_HARD_BELOW = 0.2


def focal_loss(
    logits: jax.Array, targets: jax.Array, gamma: float = 3.0, hard_gamma: float = 5.0
) -> jax.Array:
    """−Σ target · (1 − p)^γ · log p. It is linear in the targets, so they may be soft."""
    logs = jax.nn.log_softmax(logits)
    gammas = jnp.where(logs < jnp.log(_HARD_BELOW), hard_gamma, gamma)
    # Where p rounds to 1, a γ below 1 would have no finite gradient.
    rest = jnp.maximum(-jnp.expm1(logs), 1e-12)
    return -(targets * rest**gammas * logs).sum(axis=-1)
