"""AugMix (Hendrycks et al., 2020), without the Jensen-Shannon term.

Choosing an operation per image under `vmap` computes all nine and discards eight. Instead the
batch is shuffled and dealt into nine equal hands, one for each operation, so that shapes are
static and all the work is used. Depths are dealt likewise. Every chain and round has its own
shuffle, so each image on its own has exactly AugMix's distribution; only the number of images
in a batch that get an operation is fixed rather than binomial.

A device's share of a batch has no such fixed numbers, and an accelerator is slow to shuffle images.
There each image reads its own operations from the same deal, and selects among the results.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.errors import UserError
from omada_jax.imaging import colour, geometry
from omada_jax.runtime import devices
from omada_jax.runtime.sharing import WHOLE, Share

__all__ = ["OPERATIONS", "augmix"]

OPERATIONS = (
    "autocontrast",
    "equalize",
    "posterize",
    "solarize",
    "rotate",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
)
CHAINS = 3
MAX_DEPTH = 3
MIN_LEVEL, MAX_LEVEL = 0.1, 3.0
# The images of a chain fall into thirds, which are worked on once, twice and three times.
_THIRD_OF_ROUND = np.repeat(np.arange(MAX_DEPTH), np.arange(1, MAX_DEPTH + 1))


class Draws(NamedTuple):
    """All that is random in AugMix. A round gives one operation to a third of each chain."""

    image: jax.Array  # [rounds, operations, chains, hand]; past the batch's end is padding.
    level: jax.Array  # Shaped as `image`.
    sign: jax.Array  # Shaped as `image`.
    chain_weights: jax.Array  # [chains, batch]
    strength: jax.Array  # [batch]: the weight of the chains against the original.


def augmix(key: jax.Array, images: jax.Array, share: Share = WHOLE) -> jax.Array:
    """Blends each image with three random chains of one to three operations.

    `images` is floating-point [batch, height, width, channels] in [0, 1], with 1 or 3 channels.
    The chains work on 8-bit values, as Pillow does. The result has the same shape and type.
    """
    if images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise UserError(
            "AugMix needs images of shape [batch, height, width, 1 or 3 channels], "
            f"not {images.shape}. Convert them to grey or RGB."
        )
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise UserError(f"AugMix needs floats in [0, 1], not {images.dtype}. Divide by 255 first.")
    draws = draw(key, share.total(images))
    originals = images.astype(jnp.float32)
    pixels = jnp.round(jnp.clip(originals, 0, 1) * 255).astype(jnp.uint8)
    if devices.on_cpu() and share == WHOLE:
        chains = _run_chains(draws, pixels)
    else:
        chains = _run_chains_in_place(draws, pixels, share.positions(pixels))
    strength = share.of(draws.strength)
    weights = (strength * share.of(draws.chain_weights, axis=1) / 255)[..., None, None, None]
    blend = (1 - strength)[:, None, None, None] * originals
    for chain in range(CHAINS):
        blend += weights[chain] * chains[chain]
    return jnp.clip(blend, 0, 1).astype(images.dtype)


def draw(key: jax.Array, batch_size: int) -> Draws:
    """Draws for a batch, padded until depths and operations both divide it evenly."""
    hand = -(-batch_size // (MAX_DEPTH * len(OPERATIONS)))
    third = hand * len(OPERATIONS)
    rounds = len(_THIRD_OF_ROUND)
    # One call of the generator: every further one would add to the compile time.
    uniform = jax.random.uniform(key, (CHAINS, 3 * (rounds + MAX_DEPTH), third), jnp.float32)
    shuffle, level, sign, rest = jnp.split(uniform, [rounds, 2 * rounds, 3 * rounds], axis=1)
    depth, weights, strength = rest.reshape(CHAINS, 3, -1).swapaxes(0, 1)

    thirds = jnp.argsort(depth).reshape(CHAINS, MAX_DEPTH, third)
    by_round = jnp.stack([thirds[:, number] for number in _THIRD_OF_ROUND.tolist()], axis=1)
    _, image = jax.lax.sort_key_val(shuffle, by_round)

    def deal(values: jax.Array) -> jax.Array:
        return values.reshape(CHAINS, rounds, len(OPERATIONS), hand).transpose(1, 2, 0, 3)

    # Normalised exponentials are Dirichlet(1), without the rejection loop of a gamma sampler.
    exponential = -jnp.log(jnp.maximum(weights[:, :batch_size], 1e-8))
    return Draws(
        image=deal(image),
        level=deal(MIN_LEVEL + (MAX_LEVEL - MIN_LEVEL) * level),
        sign=deal(jnp.where(sign < 0.5, -1.0, 1.0)),
        chain_weights=exponential / exponential.sum(axis=0),
        strength=strength[0, :batch_size],
    )


def _run_chains(draws: Draws, pixels: jax.Array) -> jax.Array:
    """The end of every chain, uint8 [chains, batch, height, width, channels]."""
    batch_size = len(pixels)
    # A spare row per chain takes the padding's work.
    chains = jnp.tile(jnp.concatenate([pixels, pixels[:1]]), (CHAINS, 1, 1, 1))
    rows = jnp.minimum(draws.image, batch_size) + (batch_size + 1) * jnp.arange(CHAINS)[:, None]

    def one_round(chains: jax.Array, dealt: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        row, level, sign = (values.ravel() for values in dealt)
        return chains.at[row].set(operate(chains[row], level, sign)), None

    # A loop, so that the nine operations are compiled once.
    chains, _ = jax.lax.scan(one_round, chains, (rows, draws.level, draws.sign))
    return chains.reshape(CHAINS, batch_size + 1, *pixels.shape[1:])[:, :batch_size]


def _run_chains_in_place(draws: Draws, pixels: jax.Array, positions: jax.Array) -> jax.Array:
    """Equals `_run_chains`, for the images at those positions of the batch."""
    chains = jnp.concatenate([pixels] * CHAINS)
    depths = np.concatenate([np.arange(third + 1) for third in range(MAX_DEPTH)])
    numbers = jnp.broadcast_to(jnp.arange(1, len(OPERATIONS) + 1)[:, None, None], draws.image.shape)
    for depth in range(MAX_DEPTH):
        rounds = np.flatnonzero(depths == depth).tolist()

        def own(dealt: jax.Array, rounds: list[int] = rounds) -> jax.Array:
            """What each image of each chain was dealt at this depth, or 0 if its chain is over."""
            held = (
                jnp.where(draws.image[n, ..., None] == positions, dealt[n, ..., None], 0)
                for n in rounds
            )
            return jnp.stack([each.sum(axis=(0, 2)) for each in held]).sum(axis=0).ravel()

        number, level, sign = own(numbers) - 1, own(draws.level), own(draws.sign)
        every = len(OPERATIONS)
        recoloured, matrices = _operations([chains] * every, [level] * every, [sign] * every)
        is_kind = [(number == n)[:, None, None] for n in range(every)]
        matrix = _selected(is_kind[len(recoloured) :], matrices, matrices[0])
        moved = geometry.warp(chains, matrix)
        chosen = [*is_kind[: len(recoloured)], (number >= len(recoloured))[:, None, None]]
        chains = _selected([each[..., None] for each in chosen], [*recoloured, moved], chains)
    return chains.reshape(CHAINS, *pixels.shape)


def _selected(conditions: list[jax.Array], choices: list[jax.Array], rest: jax.Array) -> jax.Array:
    for condition, choice in zip(conditions, choices, strict=True):
        rest = jnp.where(condition, choice, rest)
    return rest


def operate(pixels: jax.Array, level: jax.Array, sign: jax.Array) -> jax.Array:
    """Gives each ninth of the uint8 images its operation, in the order of `OPERATIONS`."""
    hands = pixels.reshape(len(OPERATIONS), -1, *pixels.shape[1:])
    recoloured, matrices = _operations(
        list(hands), *(list(values.reshape(hands.shape[:2])) for values in (level, sign))
    )
    moved = geometry.warp(hands[len(recoloured) :], jnp.stack(matrices))
    return jnp.concatenate([jnp.stack(recoloured), moved]).reshape(pixels.shape)


def _operations(
    hands: list[jax.Array], level: list[jax.Array], sign: list[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Given a hand for each operation: the first four's images, and the others' matrices."""
    height, width = hands[0].shape[1:3]
    levels, signs = (dict(zip(OPERATIONS, values, strict=True)) for values in (level, sign))

    def signed_floor(name: str, per_level: float) -> jax.Array:
        return signs[name] * jnp.floor(per_level * levels[name])

    recoloured = [
        colour.autocontrast(hands[0]),
        colour.equalize(hands[1]),
        colour.posterize(hands[2], 4 - jnp.floor(0.4 * levels["posterize"])),
        colour.solarize(hands[3], 256 - jnp.floor(25.6 * levels["solarize"])),
    ]
    matrices = [
        geometry.rotation(signed_floor("rotate", 3), height, width),
        geometry.shear_x(0.03 * signs["shear_x"] * levels["shear_x"]),
        geometry.shear_y(0.03 * signs["shear_y"] * levels["shear_y"]),
        geometry.translation_x(signed_floor("translate_x", width / 30)),
        geometry.translation_y(signed_floor("translate_y", height / 30)),
    ]
    return recoloured, matrices
