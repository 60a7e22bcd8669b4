import colorsys
import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

from omada_jax.errors import UserError
from omada_jax.shift import CORRUPTIONS, corrupt, resampling

FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def scenes(count=3, height=20, width=27, channels=3, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, height, width, channels))
    smooth = ndimage.gaussian_filter(noise, (0, 1, 1, 0))
    return np.clip(128 + 200 * smooth, 0, 255).astype(np.uint8)


def flat(value, count=40):
    return np.full((count, 32, 32, 3), value, np.uint8)


def assert_truncates_to(actual, expected):
    assert np.abs(actual + 0.5 - np.clip(expected, 0, 255)).max() < 0.51


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_shape_is_kept_and_the_input_is_not_touched(name):
    rng = np.random.default_rng(CORRUPTIONS.index(name))
    shapes = [(2, 1, 1, 1), (1, 2, 70, 3), (0, 8, 8, 3), (2, 260, 257, 1)]
    shapes += [(2, *rng.integers(1, 40, 2), rng.choice([1, 3])) for _ in range(6)]
    for i, shape in enumerate(shapes):
        images = rng.integers(0, 256, shape, np.uint8)
        images[:1] = 0
        images.flags.writeable = False
        with np.errstate(invalid="raise", divide="raise"):
            result = corrupt(images, name, 1 + i % 5, seed=i)
        assert (result.shape, result.dtype) == (images.shape, np.uint8)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_seed_decides_and_every_image_has_its_own_randomness(name):
    images = scenes(1, 32, 32).repeat(65, axis=0)  # More than one chunk.
    result = corrupt(images, name, 3, seed=1)
    assert np.array_equal(result, corrupt(images, name, 3, seed=1))
    assert np.array_equal(result, corrupt(images, name, 3, seed=2)) == (name in FIXED)
    assert (len({image.tobytes() for image in result}) == 1) == (name in FIXED)
    assert np.array_equal(result[0], result[64]) == (name in FIXED)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_last_severity_does_more_harm_than_the_first(name, channels):
    images = scenes(16, 32, 32, channels)
    mild, severe = (np.abs(corrupt(images, name, s) - images.astype(int)).mean() for s in (1, 5))
    assert min(mild, severe) > 0.5
    # The elastic severities trade a large affine map for a rough displacement.
    assert severe > mild or name == "elastic_transform"


def test_noise_has_the_stated_moments():
    for name, deviation in [("gaussian_noise", 0.08), ("shot_noise", (0.4 / 100) ** 0.5)]:
        values = corrupt(flat(102), name, 3) / 255
        assert values.mean() == pytest.approx(0.4, abs=0.003)
        assert values.std() == pytest.approx(deviation, rel=0.02)
    values = corrupt(flat(102), "impulse_noise", 5)
    shares = [(values == value).mean() for value in (0, 102, 255)]
    assert shares == pytest.approx([0.035, 0.93, 0.035], abs=0.003)


@pytest.mark.parametrize(
    ("severity", "kernel"),
    [
        (2, np.outer(*2 * [signal.windows.gaussian(3, 0.5)])),
        (4, np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])),
        (5, np.ones((3, 3))),
    ],
)
def test_defocus_is_a_convolution(severity, kernel):
    images = scenes()
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
    expected = signal.convolve(padded, kernel[None, :, :, None] / kernel.sum(), mode="valid")
    assert_truncates_to(corrupt(images, "defocus_blur", severity), expected)


def test_glass_copies_from_above_and_from_the_left():
    images = np.arange(144, dtype=np.uint8).reshape(1, 12, 12, 1).repeat(50, axis=0)
    moves = images - corrupt(images, "glass_blur", 1)
    assert not moves[:, :2].any() and not moves[:, :, :2].any()
    values, counts = np.unique(moves[:, 2:, 2:], return_counts=True)
    assert list(values) == [0, 1, 12, 13]
    assert counts / counts.sum() == pytest.approx(0.25, abs=0.03)


def test_a_streak_trails_a_point_on_one_side():
    images = np.zeros((2, 9, 9, 1), np.float32)
    images[:, 8, 8] = 1
    images = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)])
    result = resampling.streak(images, 2, 2, np.array([0, 90]))[..., 0]
    half = signal.windows.gaussian(9, 2)[:5]
    expected = np.zeros((10, 10))
    expected[8, 4:9] = half / half.sum()
    np.testing.assert_allclose(result, [expected, expected.T], atol=1e-6)


@pytest.mark.parametrize(("severity", "percent"), [(1, 6), (2, 11), (3, 15), (4, 20), (5, 25)])
def test_zoom_blur_matches_scipy(severity, percent):
    images = scenes(1)
    views = [images.astype(float)]
    for factor in 1 + np.arange(percent + 1) / 100:
        view = views[0]
        for axis in (1, 2):
            size = view.shape[axis]
            kept = int(np.ceil(size / factor))
            view = view.take(np.arange(kept) + (size - kept) // 2, axis)
            view = ndimage.zoom(
                view, np.where(np.arange(4) == axis, factor, 1), order=1, mode="nearest"
            )
            view = view.take(np.arange(size) + (view.shape[axis] - size) // 2, axis)
        views.append(view)
    assert_truncates_to(corrupt(images, "zoom_blur", severity), np.mean(views, axis=0))


@pytest.mark.parametrize(("repeat_edge", "mode"), [(True, "reflect"), (False, "mirror")])
def test_sampling_matches_scipy(repeat_edge, mode):
    images = scenes(channels=1).astype(np.float32)
    y, x = np.random.default_rng(0).uniform(-40, 60, (2, *images.shape[:3]))
    actual = resampling.sample(images, y, x, repeat_edge=repeat_edge)
    for i, image in enumerate(images[..., 0]):
        expected = ndimage.map_coordinates(image, [y[i], x[i]], order=1, mode=mode)
        np.testing.assert_allclose(actual[i, ..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("size", [8, 32, 96])
def test_the_affine_jitter_is_in_proportion_to_the_image(size):
    ramp = np.broadcast_to(2 * np.arange(size, dtype=np.uint8)[:, None], (100, size, size, 1))
    moves = (corrupt(ramp, "elastic_transform", 1)[:, size // 2, size // 2, 0] + 0.5 - size) / 2
    # The centre lies midway between two anchors, each moved by U(-0.08, 0.08) × size.
    assert moves.std() == pytest.approx(0.08 * size / 6**0.5, rel=0.25)
    assert abs(moves.mean()) < 0.02 * size


def test_weather_on_flat_images():
    # Between the flakes, black is whitened to a twentieth of mid-grey.
    snow = corrupt(flat(0), "snow", 1)
    assert snow.min() == 6 and snow.max() > 30
    assert np.abs(snow.astype(int) - snow[:, ::-1, ::-1]).max() <= 1
    # The cloud spans [0, 1], so with amount 1 white fades to between a half and all of itself.
    fog = corrupt(flat(255), "fog", 4)
    assert set(fog.min(axis=(1, 2, 3))) == {127} and set(fog.max(axis=(1, 2, 3))) == {255}
    ice = (corrupt(flat(100, count=200), "frost", 3) - 0.9 * 100) / (0.4 * 255)
    assert ice.mean(axis=(0, 1, 2)) == pytest.approx([0.56, 0.65, 0.69], abs=0.04)
    assert ice.std(axis=(1, 2)).mean() == pytest.approx(0.087, rel=0.1)


def test_brightness_matches_colorsys():
    images = scenes(1)
    images[0, 0, 0] = 0
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in images.reshape(-1, 3) / 255]
    expected = [colorsys.hsv_to_rgb(h, s, min(v + 0.2, 1)) for h, s, v in hsv]
    assert_truncates_to(corrupt(images, "brightness", 4).reshape(-1, 3), 255 * np.array(expected))


def test_contrast_shrinks_about_each_channels_mean():
    images = np.uint8([[[[0, 10, 255], [200, 30, 255]]], [[[0, 0, 0], [40, 80, 120]]]])
    expected = [[[[50, 15, 255], [150, 25, 255]]], [[[10, 20, 30], [30, 60, 90]]]]
    assert corrupt(images, "contrast", 2).tolist() == expected


def test_pixelate_and_jpeg_match_pillow():
    images = scenes(1)
    image, file = Image.fromarray(images[0]), io.BytesIO()
    coarse = image.resize((20, 15), Image.Resampling.BOX).resize((27, 20), Image.Resampling.BOX)
    assert np.array_equal(corrupt(images, "pixelate", 4)[0], coarse)
    image.save(file, "JPEG", quality=40)
    assert np.array_equal(corrupt(images, "jpeg_compression", 5)[0], Image.open(file))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "fogg"}, "Did you mean 'fog'"),
        ({"severity": 0}, "1 to 5"),
        ({"severity": 6}, "1 to 5"),
        ({"severity": 2.0}, "whole number"),
        ({"seed": -1}, "0 or more"),
        ({"images": np.zeros((1, 8, 8, 3))}, "uint8"),
        ({"images": np.zeros((1, 3, 8, 8), np.uint8)}, "channels last"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(UserError, match=message):
        corrupt(**{"images": flat(0, 1), "name": "fog", "severity": 1, **change})
