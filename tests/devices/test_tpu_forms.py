"""What a TPU would run: it gives a CPU's numbers, and does not grow with the pod."""

import importlib.util
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

from omada_jax.commands import main
from omada_jax.errors import UserError
from omada_jax.imaging import colour, geometry
from omada_jax.imaging.augmix import augmix
from omada_jax.imaging.crop import crop_and_flip
from omada_jax.omada.generator.diffaugment import diffaugment
from omada_jax.runs.estimates import tpu_check
from omada_jax.runs.plan import make_plan
from omada_jax.runtime import devices, topology
from omada_jax.runtime.topology import Topology
from tests.support import TINY, shallow_task, tiny_config

KEY = jax.random.key(0)
PIXELS = np.random.default_rng(0).integers(20, 200, size=(30, 32, 27, 3), dtype=np.uint8)
has_libtpu = importlib.util.find_spec("libtpu") is not None


def as_on_a_tpu(function, *arguments):
    with devices.imagining(Topology.named("v5e-4").stand_ins()):
        return np.asarray(jax.jit(lambda *given: function(*given))(*arguments))


@pytest.mark.parametrize("pad", [0, 1, 4, 7])
@pytest.mark.slow
def test_crop(pad):
    found = as_on_a_tpu(lambda images: crop_and_flip(KEY, images, pad, True), PIXELS)
    np.testing.assert_array_equal(found, crop_and_flip(KEY, PIXELS, pad, True))


def test_diffaugment_and_its_gradient():
    def with_gradient(images):
        mapped = lambda x: jax.vmap(diffaugment)(jax.random.split(KEY, len(x)), x)  # noqa: E731
        result, pull_back = jax.vjp(mapped, images)
        return jax.numpy.stack([result, *pull_back(images)])

    expected = jax.jit(with_gradient)(PIXELS / 255)
    np.testing.assert_allclose(as_on_a_tpu(with_gradient, PIXELS / 255), expected, atol=1e-5)


def test_equalize_and_rotate_are_pillows():
    pictures, degrees = list(map(Image.fromarray, PIXELS)), np.arange(30.0) - 15
    equalized = as_on_a_tpu(colour.equalize, PIXELS)
    np.testing.assert_array_equal(equalized, [ImageOps.equalize(each) for each in pictures])
    turned = as_on_a_tpu(geometry.warp, PIXELS, geometry.rotation(degrees, 32, 27))
    pairs = zip(pictures, degrees, strict=True)
    gaps = np.abs(turned.astype(int) - [p.rotate(d, Image.Resampling.BILINEAR) for p, d in pairs])
    assert gaps.max() <= 1 and gaps.mean() < 0.01


@pytest.mark.slow
def test_augmix():
    gaps = np.abs(as_on_a_tpu(augmix, KEY, PIXELS / 255) - jax.jit(augmix)(KEY, PIXELS / 255))
    # A grey level's rounding in a warp can move a pixel across posterize's or solarize's step.
    assert (gaps > 1.5 / 255).mean() < 1e-3 and gaps.mean() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("choices", ["omada,std_aug=true", "augcamixup,ensemble=batch"])
def test_a_devices_work_does_not_grow_with_the_pod(choices, tmp_path):
    figures = []
    for chips in (8, 64):
        stand_ins = Topology.named(f"v5e-{chips}").stand_ins()
        config = tiny_config(choices, train__batch_size=16 * chips, generator__batch_size=chips)
        config.data.image_size, config.model.width = 32, 16
        with devices.imagining(stand_ins):
            programs = tpu_check.programs(make_plan(config, tmp_path))
            step = next(found for *names, found in programs if names == ["classifier", "step"])
            figures.append(topology.measure(step, stand_ins))
    for name in ("flops", "bytes_accessed", "host_bytes"):
        assert 1 <= figures[1][name] / figures[0][name] < 1.1, name
    assert figures[0]["loops"] == 0 and figures[0]["looked_up"] < 32 * 32


def test_float32_products_are_not_rounded():
    def is_highest(precision):
        with devices.imagining(Topology.named("v5e-4").stand_ins()):
            program = shallow_task(tiny_config("base", precision=precision)).programs()["step"]
            step = jax.vmap(program.function, (None, 0), axis_name=devices.AXIS)
            return "HIGHEST" in str(jax.make_jaxpr(step)(program.held, *program.fed))

    assert is_highest("float32") and not is_highest("auto")


def test_names():
    assert Topology.named("V5LitePod-64") == Topology.named("v5e:8x8") == Topology("v5e", "8x8")
    assert (Topology.named("v4-32").chips, Topology.named("v6e-32").chips) == (16, 32)
    for name in ("v5e-7", "v9:2x4", "v4:2x4", "8"):
        with pytest.raises(UserError, match="v5litepod-8"):
            Topology.named(name)


@pytest.mark.slow
def test_with_a_compiler_it_says_whether_every_phase_fits(monkeypatch, capsys, tmp_path):
    """The CPU's compiler takes the place of a TPU's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Topology, "compilers_devices", lambda self: jax.devices())
    command = ["train", f"--config={TINY}:omada_se", "--dry-run", "--topology=v5e-8"]
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert "It fits v5e:2x4" in shown and "set paths" in shown and not list(tmp_path.iterdir())
    monkeypatch.setattr(Topology, "memory_bytes", 1000)
    assert main(command) == 1 and "lower generator.batch_size" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(has_libtpu, reason="it would compile")
def test_without_one_it_claims_no_fit_and_still_checks_the_batch(capsys):
    command = ["train", f"--config={TINY}:base", "--dry-run"]
    assert main([*command, "--topology=v5e-8"]) == 0
    assert "unknown without the TPU compiler" in capsys.readouterr().out
    assert main([*command, "--topology=v5e-64"]) == 1
    assert "does not divide among 64" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not has_libtpu, reason="needs the tpu extra")
def test_the_tpu_compiler_finds_no_loop(tmp_path):
    command = [sys.executable, "-m", "benchmarks.tpu", "--only=small_8", f"--out={tmp_path / 'f'}"]
    subprocess.run(command, check=True)
    figures = json.loads((tmp_path / "f").read_text())["small_8"]
    assert figures["loops"] == 0 < figures["scratch_bytes"]
