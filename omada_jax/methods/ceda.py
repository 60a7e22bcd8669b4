"""CEDA (Hein and others, 2019): part of the batch becomes blurred noise with a uniform label."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch

_BLUR_RANGE = (1.0, 2.5)


@dataclasses.dataclass(frozen=True)
class Ceda(Augmentation):
    """Half of the noise is images with their pixels permuted, and half is uniform."""

    share: float = 0.5

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        count, *shape = batch.images.shape
        total = batch.share.total(batch.images)
        each = max(1, round(total * self.share / 2))
        # The noise ends the global batch, so what a device has of it ends that device's rows.
        first = max(0, count - 2 * each)
        places = batch.share.positions(batch.images)[first:] - (total - 2 * each)

        def noise(image: jax.Array, place: jax.Array, permutes: bool) -> jax.Array:
            pixel_key, blur_key = jax.random.split(jax.random.fold_in(key, place))
            made = jax.random.uniform(pixel_key, shape)
            if permutes:
                permuted = _permuted(pixel_key, image.reshape(-1, shape[-1])).reshape(shape)
                made = jnp.where(place < each, permuted, made)
            return _full_range(blur(made, jax.random.uniform(blur_key, (), float, *_BLUR_RANGE)))

        real = batch.images[first:]
        # In a whole batch, the rows that need no sorting are known in advance.
        cut = each if count == total else len(real)
        images = jnp.concatenate(
            [
                jax.vmap(noise, (0, 0, None))(real[part], places[part], permutes)
                for part, permutes in ((slice(cut), True), (slice(cut, None), False))
            ]
        )
        images = jnp.where(places[:, None, None, None] >= 0, images, real)
        targets = jnp.where(
            places[:, None] >= 0, 1 / batch.targets.shape[-1], batch.targets[first:]
        )
        return batch.replace(
            images=jnp.concatenate([batch.images[:first], images]),
            targets=jnp.concatenate([batch.targets[:first], targets]),
        )


def _permuted(key: jax.Array, pixels: jax.Array) -> jax.Array:
    """The sort carries the channels along, which spares a TPU a look-up for each pixel."""
    _, *channels = jax.lax.sort([jax.random.bits(key, pixels.shape[:1]), *pixels.T])
    return jnp.stack(channels, axis=-1)


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian filter, renormalised at the edges."""

    def weights(size: int) -> jax.Array:
        offsets = jnp.arange(size)[:, None] - jnp.arange(size)
        return jax.nn.softmax(-0.5 * (offsets / sigma) ** 2)

    return jnp.einsum("ij,jkc,lk->ilc", weights(image.shape[0]), image, weights(image.shape[1]))


def _full_range(image: jax.Array) -> jax.Array:
    return (image - image.min()) / jnp.maximum(image.max() - image.min(), 1e-6)
