"""Our backbones against what transformers and timm compute, and what damaged ones get."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors import numpy as safetensors

from omada_jax import UserError, data
from omada_jax.config.defaults import freeze
from omada_jax.networks.backbones import load_backbone
from omada_jax.runs.representations.backbone import framing
from omada_jax.storage import files
from tests.backbones import write_references as reference
from tests.support import photo_config

EXPECTED = np.load(reference.FOLDER / "outputs.npz")


def assert_matches(name, backbone, height, width):
    def last(params, images):
        return backbone.network.apply({"params": params}, images, method="outputs")[-1]

    with jax.default_matmul_precision("highest"):
        found = jax.jit(last)(backbone.params_for(height, width), reference.inputs(height, width))
    found = reference.sampled(np.reshape(found, (2, -1, found.shape[-1])))
    np.testing.assert_allclose(found, EXPECTED[f"{name}:{height}x{width}"], atol=1e-4, rtol=0)
    if (pooled := EXPECTED.get(f"{name}:{height}x{width} pooled")) is not None:
        params = {"params": backbone.params_for(height, width)}
        with jax.default_matmul_precision("highest"):
            features = jax.jit(backbone.network.apply)(params, reference.inputs(height, width))
        assert features.shape[1] == sum(backbone.network.feature_sizes)
        np.testing.assert_allclose(features[:, -pooled.shape[1] :], pooled, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["dinov2", "vit", "resnet", "resnet_basic", "registers", "siglip"])
@pytest.mark.slow
def test_tiny_models_match_transformers(name):
    backbone = load_backbone(str(reference.FOLDER / name))
    for size in reference.SIZES[1:]:
        assert_matches(name, backbone, *size)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*reference.PUBLISHED, pytest.param(reference.LARGE, marks=pytest.mark.extended)]
)
def test_published_models_and_their_preprocessing_match(name, tmp_path):
    try:
        backbone = load_backbone(name)
    except UserError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(f"The Hub is out of reach: {error}")
    assert_matches(name, backbone, *reference.SIZES[0])
    assert backbone.origin.licence == "apache-2.0" and len(backbone.origin.revision) == 40

    to = framing(
        freeze(photo_config(data__resize="backbone", data__image_size=0)).data,
        backbone,
        files.absolute(tmp_path),
    )
    first_row = int("timm" in name)  # It rounds the half pixel of an odd margin the other way.
    pixels = data.conform(reference.picture()[None], to(100))[0, first_row::13, ::13]
    theirs = 255 * (EXPECTED[f"{name}:pixels"] * backbone.expects.std + backbone.expects.mean)
    assert np.abs(pixels - theirs).max() < 1.01


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(reference.FOLDER / "dinov2", tmp_path / "model")


def with_config(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


def with_tensors(edit):
    def change(folder):
        path = folder / "model.safetensors"
        safetensors.save_file(edit(safetensors.load_file(path)), path)

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (with_config(model_type="bert"), "kind 'bert', which is not supported"),
        (with_config(use_swiglu_ffn=True), "use_swiglu_ffn=True, which is not supported"),
        (with_config(hidden_size=32), r"model.safetensors is damaged: .* by config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is damaged"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda f: os.truncate(f / "model.safetensors", 9000), "model.safetensors is damaged"),
        (with_tensors(lambda t: {k: t[k] for k in t if k != "layernorm.bias"}), "lacks 'layernorm"),
        (with_tensors(lambda t: {k: t[k] * np.nan for k in t}), "NaN"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        load_backbone(str(folder))


def test_a_missing_or_damaged_shard_is_named(tmp_path):
    folder = shutil.copytree(reference.FOLDER / "siglip", tmp_path / "model")
    first, second, *_ = sorted(folder.glob("*.safetensors"))
    os.truncate(second, 900)
    with pytest.raises(UserError, match=f"{second.name} is damaged"):
        load_backbone(str(folder))
    first.unlink()
    with pytest.raises(UserError, match=f"has no {first.name}"):
        load_backbone(str(folder))


@pytest.mark.parametrize("layout", ["blobs", "shared store", "copies"])
def test_every_layout_of_the_hubs_cache_is_read_and_checked(folder, tmp_path, layout):
    model, weights = tmp_path / "hub/models--a--b", folder / "model.safetensors"
    snapshot = shutil.copytree(folder, model / "snapshots" / ("c" * 40))
    checksum = hashlib.sha256(weights.read_bytes()).hexdigest()
    if layout != "copies":
        (blob := model / "blobs" / checksum).parent.mkdir()
        (snapshot / weights.name).rename(blob)
        (snapshot / weights.name).symlink_to(os.path.join("..", "..", "blobs", checksum))
    if layout == "shared store":
        assert pytest.importorskip(
            "huggingface_hub.utils._shared_blobs"
        ).publish_blob_to_shared_store(
            blob_path=str(blob),
            xet_hash="ab" * 32,
            cache_dir=tmp_path / "hub",
            expected_size=blob.stat().st_size,
        )
    assert load_backbone(str(snapshot)).origin.sha256 == checksum
    if layout != "copies":
        (stored := blob.resolve()).chmod(0o644)
        stored.write_bytes(weights.read_bytes()[:-4] + bytes(4))
        with pytest.raises(UserError, match=f"(?s)checksum.*{stored.name}"):
            load_backbone(str(snapshot))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights_are_read(folder, dtype):
    whole = load_backbone(str(folder))
    with_tensors(lambda tensors: {name: t.astype(dtype) for name, t in tensors.items()})(folder)
    half = load_backbone(str(folder))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=0.01), whole.params, half.params
    )
    assert half.digest != whole.digest


@pytest.mark.slow
@pytest.mark.parametrize("offline", ["0", "1"])
def test_without_the_hub_the_ways_out_are_given(tmp_path, offline):
    class Blocked(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Blocked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": offline}
        done = subprocess.run(
            [sys.executable, "-m", "omada_jax", "train", str(tmp_path)],
            env=os.environ | hub | {"HF_HUB_CACHE": str(tmp_path / "empty"), "NO_PROXY": "*"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert done.returncode and "Traceback" not in done.stderr
    for way in ("HF_ENDPOINT", "--config.model.backbone=FOLDER", "--config=small"):
        assert way in done.stderr
