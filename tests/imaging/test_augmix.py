import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from omada_jax.errors import UserError
from omada_jax.imaging import augmix as module
from omada_jax.imaging.augmix import OPERATIONS, augmix
from tests.imaging import pillow_augmix as pillow

SHAPE = (20, 27, 3)
BATCH = 30
jitted = jax.jit(augmix)


def random_pixels(rng, count, shape):
    """Noise within a random range per channel, so that every colour operation has work to do."""
    low = rng.integers(0, 120, (count, 1, 1, shape[-1]))
    high = rng.integers(136, 257, low.shape)
    return rng.integers(low, high, (count, *shape)).astype(np.uint8)


def pillow_operation(pixels, name, level, sign):
    return pillow.to_array(pillow.operate(pillow.to_pillow(pixels), name, float(level), int(sign)))


@pytest.mark.parametrize("shape", [(32, 32, 3), (19, 45, 1), (1, 2, 3)])
def test_each_operation_matches_pillow(shape):
    rng, hand = np.random.default_rng(0), 24
    pixels = random_pixels(rng, 9 * hand, shape)
    pixels[0::hand] = 77
    pixels[1::hand] = np.where(pixels[1::hand] > 128, 255, 0)
    level = rng.uniform(0.1, 3, len(pixels)).astype(np.float32)
    sign = rng.choice(np.float32([-1, 1]), len(pixels))

    actual = np.asarray(jax.jit(module.operate)(pixels, level, sign)).astype(int)

    assert OPERATIONS == pillow.NAMES
    for i, name in enumerate(np.repeat(OPERATIONS, hand)):
        # Where a value is a whole number, float rounding decides which way it is truncated.
        tolerance = 1 if name in ("autocontrast", "rotate", "shear_x", "shear_y") else 0
        expected = pillow_operation(pixels[i], name, level[i], sign[i])
        assert np.abs(actual[i] - expected).max() <= tolerance, (name, level[i], sign[i])


def chains_of(draws, batch_size):
    """For each chain and image, its (name, level, sign) in turn."""
    chains = [[[] for _ in range(batch_size)] for _ in range(3)]
    for at, image in np.ndenumerate(draws.image):
        if image < batch_size:
            chains[at[2]][image].append((OPERATIONS[at[1]], draws.level[at], draws.sign[at]))
    return chains


draw = jax.jit(module.draw, static_argnums=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_blend_matches_pillow_given_the_same_draws(seed):
    key = jax.random.key(seed)
    pixels = random_pixels(np.random.default_rng(seed), BATCH, SHAPE)
    draws = jax.device_get(draw(key, BATCH))

    expected = (1 - draws.strength)[:, None, None, None] * pixels
    for weights, chain in zip(draws.chain_weights, chains_of(draws, BATCH), strict=True):
        for i, operations in enumerate(chain):
            image = pixels[i]
            for operation in operations:
                image = pillow_operation(image, *operation)
            expected[i] += draws.strength[i] * weights[i] * image

    actual = jitted(key, pixels / np.float32(255))
    assert actual.dtype == jnp.float32
    assert 0 <= actual.min() <= actual.max() <= 1
    # A later threshold can magnify a rounding difference, so a few values may be far out.
    assert (np.abs(255 * actual - expected) <= 1).mean(axis=(1, 2, 3)).min() > 0.98


@pytest.mark.slow
def test_one_image_sees_the_published_distribution():
    draws = [jax.device_get(draw(key, BATCH)) for key in jax.random.split(jax.random.key(0), 500)]
    chains = [chain[BATCH - 1] for each in draws for chain in chains_of(each, BATCH)]
    names, levels, signs = zip(*(step for chain in chains for step in chain), strict=True)
    pairs = [chain[0][0] + chain[1][0] for chain in chains if len(chain) > 1]

    for values, kinds in [([len(c) for c in chains], 3), (names, 9), (signs, 2), (pairs, 81)]:
        counts = np.unique(values, return_counts=True)[1]
        assert len(counts) == kinds
        assert stats.chisquare(counts).pvalue > 1e-4
    for values, law in [
        (levels, stats.uniform(0.1, 2.9)),
        ([each.strength[0] for each in draws], stats.beta(1, 1)),
        ([each.chain_weights[0, 0] for each in draws], stats.beta(1, 2)),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 1e-4


@pytest.mark.slow
def test_vmap_equals_a_loop():
    keys = jax.random.split(jax.random.key(1), 2)
    images = random_pixels(np.random.default_rng(1), BATCH, SHAPE) / np.float32(255)
    mapped = jax.jit(jax.vmap(augmix, in_axes=(0, None)))(keys, images)
    assert np.isclose(mapped, [jitted(key, images) for key in keys], atol=1 / 255).mean() > 0.999
    assert not np.allclose(mapped[0], mapped[1], atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (27, 5, 300, 1), (128, 32, 32, 3)])
def test_shape_and_type_are_kept(shape):
    images = jax.ShapeDtypeStruct(shape, jnp.bfloat16)
    result = jax.eval_shape(augmix, jax.random.key(0), images)
    assert (result.shape, result.dtype) == (shape, jnp.bfloat16)


@pytest.mark.parametrize(
    ("shape", "dtype", "remedy"),
    [
        ((2, 8, 8, 4), "float32", "grey or RGB"),
        ((8, 8, 3), "float32", "batch"),
        ((2, 8, 8, 3), "uint8", "Divide by 255"),
    ],
)
def test_wrong_images_are_refused(shape, dtype, remedy):
    with pytest.raises(UserError, match=remedy):
        augmix(jax.random.key(0), np.zeros(shape, dtype))
