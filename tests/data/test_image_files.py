"""Single files, as people save them."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from omada_jax.data import Preprocessing, conform, read_image
from omada_jax.errors import UserError

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def png(width, height, depth, colour_type, rows, key=None):
    """A PNG of kinds that Pillow does not write."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))]
    if key:
        chunks.append((b"tRNS", struct.pack(f">{len(key)}H", *key)))
    chunks += [(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_upright_in_training_and_prediction(
    tmp_path, load, rng, orientation, suffix
):
    upright = rng.integers(0, 256, (2, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(np.ascontiguousarray(STORED[orientation](upright)))
    for label in "ab":
        (tmp_path / label).mkdir()
        for number in range(3):
            picture.save(tmp_path / label / f"{number}.{suffix}", exif=exif, lossless=True)

    dataset = load(tmp_path, channels=1)

    np.testing.assert_allclose(dataset.test.images[0, ..., 0], upright.astype(int), atol=4)
    predicted = read_image(tmp_path / dataset.test.names[0], dataset.preprocessing)
    np.testing.assert_array_equal(predicted, dataset.test.images[0])


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    path = tmp_path / f"deep.{suffix}"
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(path)
    assert read_image(path, Preprocessing(1, 4, 1)).ravel().tolist() == [0, 1, 128, 255]
    assert read_image(path, Preprocessing(1, 4, 3))[0, :, 2].tolist() == [0, 1, 128, 255]


def test_float_files_are_scaled_or_refused(tmp_path):
    path = tmp_path / "float.tif"
    Image.fromarray(np.array([[0, 0.2, 1]], np.float32)).save(path)
    assert read_image(path, Preprocessing(1, 3, 1)).ravel().tolist() == [0, 51, 255]
    Image.fromarray(np.array([[0, 0.2, 900]], np.float32)).save(path)
    with pytest.raises(UserError, match="outside 0 to 1"):
        read_image(path, Preprocessing(1, 3, 1))


def test_transparency_is_laid_on_the_background(tmp_path, rng):
    pixels = rng.integers(0, 256, (8, 8, 4), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    alpha = pixels[..., 3:] / 255
    expected = alpha * pixels[..., :3] + (1 - alpha) * [10, 200, 30]
    found = read_image(tmp_path / "x.png", Preprocessing(8, 8, 3, background=(10, 200, 30)))
    np.testing.assert_allclose(found, expected, atol=1)


def test_hidden_colour_does_not_leak_through_resizing(tmp_path, rng):
    pixels = rng.integers(0, 256, (32, 32, 4), np.uint8)
    pixels[..., 3] = rng.choice([0, 255], (32, 32))
    Image.fromarray(pixels).save(tmp_path / "noisy.png")
    pixels[pixels[..., 3] == 0] = 0
    Image.fromarray(pixels).save(tmp_path / "clean.png")
    to = Preprocessing(5, 5, 3)
    noisy, clean = (read_image(tmp_path / name, to) for name in ("noisy.png", "clean.png"))
    np.testing.assert_array_equal(noisy, clean)


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "visible"),
    [
        (2, 0, bytes([0b10_01_0000]), [2], 85),
        (4, 0, bytes([0xF3]), [15], 51),
        (8, 0, bytes([9, 70]), [9], 70),
        (16, 0, struct.pack(">2H", 1000, 32896), [1000], 128),
        (16, 2, struct.pack(">6H", *[0x1234] * 3, *[0x3434] * 3), [0x1234] * 3, 0x34),
    ],
)
def test_a_transparent_colour_at_any_depth(tmp_path, depth, colour_type, row, key, visible):
    (tmp_path / "x.png").write_bytes(png(2, 1, depth, colour_type, [row], key))
    found = read_image(tmp_path / "x.png", Preprocessing(1, 2, 3, background=(1, 2, 3)))
    assert found.tolist() == [[[1, 2, 3], [visible] * 3]]


def test_a_transparent_palette_entry(tmp_path):
    picture = Image.frombytes("P", (2, 1), bytes([0, 1]))
    picture.putpalette([255, 0, 0, 0, 0, 255])
    picture.save(tmp_path / "x.gif", transparency=0)
    assert read_image(tmp_path / "x.gif", Preprocessing(1, 2, 3)).tolist() == [
        [[255, 255, 255], [0, 0, 255]]
    ]


def test_resize_modes(tmp_path):
    # Black, grey and black squares side by side.
    strip = np.repeat([[0, 100, 0]], 30, axis=1).repeat(30, axis=0).astype(np.uint8)
    Image.fromarray(strip).save(tmp_path / "x.png")
    crop, pad, stretch = (
        read_image(tmp_path / "x.png", Preprocessing(15, 15, 1, mode))[..., 0]
        for mode in ("crop", "pad", "stretch")
    )
    assert (crop[:, 2:-2] == 100).all() and crop.min() > 85
    assert pad[:, 7].tolist() == [255] * 5 + [100] * 5 + [255] * 5
    assert (stretch[:, [2, 7, 12]] == [0, 100, 0]).all()


def test_a_large_jpeg_is_close_to_its_block_means(tmp_path):
    ramp = np.add.outer(np.arange(512), np.arange(512)) // 4
    Image.fromarray(ramp.astype(np.uint8)).save(tmp_path / "x.jpg", quality=95)
    found = read_image(tmp_path / "x.jpg", Preprocessing(16, 16, 1))[..., 0]
    np.testing.assert_allclose(found, ramp.reshape(16, 32, 16, 32).mean((1, 3)), atol=2)


@pytest.mark.parametrize("seed", range(30))
def test_arrays_and_files_are_preprocessed_alike(tmp_path, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([2, 7, 20, 150], 2)
    pixels = rng.integers(0, 256, (height, width, rng.choice([1, 3, 4])), np.uint8)
    Image.fromarray(pixels.squeeze()).save(tmp_path / "x.png")
    to = Preprocessing(
        *rng.integers(1, 24, 2).tolist(),
        int(rng.choice([1, 3])),
        str(rng.choice(["crop", "pad", "stretch"])),
        tuple(rng.integers(0, 256, 3).tolist()),
    )
    restored = Preprocessing.from_dict(json.loads(json.dumps(to.to_dict())))

    found = read_image(tmp_path / "x.png", restored)

    assert restored == to and found.shape == to.shape and found.dtype == np.uint8
    np.testing.assert_array_equal(found, conform(pixels[None], to)[0])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "x.png").write_bytes(png(side, side, 8, 0, []))
    with pytest.raises(UserError, match=r"x\.png.*limit of 89,000,000 pixels"):
        read_image(tmp_path / "x.png", Preprocessing(8, 8, 1))


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "bmp", "webp", "tif"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_cut_short_is_named(tmp_path, rng, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
    whole = path.read_bytes()
    for length in rng.integers(0, 0.9 * len(whole), 10):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=f"cut.{suffix}"):
            read_image(path, Preprocessing(8, 8, 3))
