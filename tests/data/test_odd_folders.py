"""Files and folders that were misread in silence, or that stopped the reader."""

import os
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import UserError, data, load_data

PIXELS = np.random.default_rng(0).integers(256, size=(12, 6, 6), dtype=np.uint8)
PIXELS[0, 0, 0], PIXELS[1] = 255, PIXELS[1] // 20  # One is dark, and must stay so.


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path("set", name).mkdir(parents=True)


def fill(suffix="png", save=lambda path, pixels: Image.fromarray(pixels).save(path)):
    for number, pixels in enumerate(PIXELS):
        save(f"set/{'ab'[number % 2]}/{number}.{suffix}", pixels)


def images_of(dataset):
    splits = (dataset.train, dataset.validation, dataset.test)
    found = {int(Path(n).stem): i for s in splits for n, i in zip(s.names, s.images, strict=True)}
    return np.stack([found[number] for number in sorted(found)])[..., 0].astype(int)


def deep_colour_png(path, pixels):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    rows = b"".join(
        b"\0" + row.repeat(3).astype(">u2").tobytes() for row in pixels.astype(int) * 16
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0))
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("png", lambda path, x: Image.fromarray(x.astype("u2") * 4).save(path)),
        ("tif", lambda path, x: Image.fromarray(x.astype("u2") * 16).save(path)),
        ("tif", lambda path, x: Image.fromarray(x.astype("f4")).save(path)),
        ("tif", lambda path, x: Image.fromarray(x.astype("f4") / 127.5 - 1).save(path)),
        (
            "tif",
            lambda path, x: Image.fromarray((255 - x).astype("u2") * 257).save(
                path, tiffinfo={262: 0}
            ),
        ),
        ("png", deep_colour_png),
        (
            "HEIC",
            lambda path, x: Image.fromarray(x).convert("RGB").save(path, quality=-1, chroma=444),
        ),
    ],
)
def test_deep_files_have_one_scale_which_prediction_keeps(here, suffix, save):
    fill(suffix, save)
    dataset = load_data("set")
    assert np.abs(images_of(dataset) - PIXELS).max() <= 1
    stored = data.Preprocessing.from_dict(dataset.preprocessing.to_dict())
    assert (
        np.abs(data.read_image(f"set/b/1.{suffix}", stored)[..., 0] - PIXELS[1].astype(int)).max()
        <= 1
    )


def test_twelve_bit_arrays_too_and_a_file_on_another_scale_is_refused(here):
    dataset = omada_jax.from_arrays(
        PIXELS.astype("u2") * 16, np.arange(12) % 2, PIXELS[:2].astype("u2") * 16, [0, 1]
    )
    assert np.abs(dataset.test.images[..., 0] - PIXELS[:2].astype(int)).max() <= 1
    dark = data.conform(PIXELS[1:2].astype("u2") * 16, dataset.preprocessing)
    np.testing.assert_array_equal(dark, dataset.test.images[1:])
    Image.fromarray(PIXELS[0].astype("u2") * 257).save("full.png")
    with pytest.raises(UserError, match="outside 0 to 4095"):
        data.read_image("full.png", dataset.preprocessing)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_its_folder_even_after_its_cache_is_damaged(here, kind):
    fill()
    archive = shutil.make_archive("packed", kind, ".", "set")
    for _ in range(2):
        np.testing.assert_array_equal(images_of(load_data(archive, cache_dir="cache")), PIXELS)
        for path in [*Path("cache").rglob("*.npy"), *Path("cache").rglob("0.png")]:
            path.write_bytes(path.read_bytes()[:140].ljust(path.stat().st_size, b"\0"))


def test_a_cache_with_zeroed_bytes_is_made_again(here):
    fill()
    load_data("set", cache_dir="cache")
    for path in Path("cache").rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:140].ljust(path.stat().st_size, b"\0"))
    np.testing.assert_array_equal(images_of(load_data("set", cache_dir="cache")), PIXELS)


@pytest.mark.parametrize("name", ["{}_seg.png", "mask-{}.png", "masks/{}.png"])
def test_masks_are_named_with_a_pattern_that_leaves_them_out(here, name):
    fill()
    for number, pixels in enumerate(PIXELS):
        (path := Path("set", "ab"[number % 2], name.format(number))).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels > 127).save(path)
    (warning,) = (text for text in load_data("set").warnings if "masks" in text)
    dataset = load_data("set", exclude=warning.split("'")[-2])
    assert not dataset.warnings and (images_of(dataset) == PIXELS).all()


def test_run_folders_are_no_class_and_an_excluded_class_is_gone(here):
    fill()
    for run in ("set/runs/first", "set/runs/comparison/runs/second", "set/mine"):
        Path(run, "figures").mkdir(parents=True)
        Image.new("L", (6, 6)).save(f"{run}/figures/gap.png")
        for mark in ("config.json", ".lock"):
            Path(run, mark).touch()
    shutil.copytree("set/a", "set/Other")
    assert "in more than one class" in "".join(load_data("set").warnings)
    dataset = load_data("set", exclude="other/")
    assert dataset.class_names == ("a", "b") and not dataset.warnings


def test_a_link_upwards_is_named_and_not_followed(here):
    fill()
    os.symlink("..", "set/a/up")
    dataset = load_data("set")
    assert "set/a/up" in dataset.warnings[0] and len(images_of(dataset)) == 12


def test_a_pipe_deep_folders_and_a_huge_declared_shape_are_refused(here):
    fill()
    os.mkfifo("set/a/pipe.png")
    with pytest.raises(UserError, match=r"pipe\.png: it is not an ordinary file"):
        load_data("set")
    Path("set/a", *["d"] * 70).mkdir(parents=True)
    with pytest.raises(UserError, match="limit of 64 deep"):
        load_data("set")
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for name in ("images.npy", "labels.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 8, 8)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="declares the shape"):
        load_data("huge.npz")
