"""ONNX and StableHLO programs against the networks that they were made from."""

import json
import os
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from etils import epath

import omada_jax
from omada_jax.bundle import stablehlo
from omada_jax.bundle.onnx import graph as onnx_graph
from omada_jax.bundle.onnx import models, rules, tracing
from omada_jax.errors import UserError
from omada_jax.networks import NETWORKS
from omada_jax.networks.layers import Layers
from omada_jax.omada.generator.networks import Architecture, Autoencoder
from omada_jax.omada.generator.trained import Generator
from omada_jax.runtime import devices
from omada_jax.storage import files

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(1).integers(0, 256, (5, 9, 7, 3), np.uint8)
DROPOUT = {"dropout_rate": 0.3, "passes": 3}
CASES = [
    ("small", 0, {}),
    ("vgg", 0, {"views": 2}),
    ("wrn", 10, DROPOUT),
    ("densenet", 10, {"copies": 2}),
    ("resnext", 11, {"views": 3}),
]


def run_onnx(path, batch):
    runtime = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return runtime.run(None, {runtime.get_inputs()[0].name: batch})


def test_every_network_has_a_case():
    assert {net for net, _, _ in CASES} == set(NETWORKS)


@pytest.mark.parametrize(("net", "depth", "ensemble"), CASES, ids=str)
def test_all_forms_of_a_bundle_agree(untrained, tmp_path, net, depth, ensemble):
    classifier = untrained(net, depth, **ensemble)
    out = Path(omada_jax.export(classifier, tmp_path / "bundle"))
    expected, logits = classifier.predict(IMAGES), classifier.logits(IMAGES)
    assert np.ptp(logits, axis=1).max() > 1e-2, "The images must matter, or any graph would pass"

    onnx.checker.check_model(out / "model.onnx", full_check=True)
    for size in (1, 5):
        found, found_logits = run_onnx(out / "model.onnx", IMAGES[:size])
        np.testing.assert_allclose(found, expected[:size], atol=1e-5)
        np.testing.assert_allclose(found_logits, logits[:, :size], atol=1e-4)

    program = jax.export.deserialize(bytearray((out / "model.stablehlo").read_bytes()))
    found, _ = program.call(dict(np.load(out / "weights.npz")), IMAGES)
    np.testing.assert_allclose(found, expected, atol=1e-5)

    reopened = omada_jax.load_bundle(out).classifier()
    assert reopened.model == classifier.model
    jax.tree.map(np.testing.assert_array_equal, reopened.weights, classifier.weights)


def test_a_high_temperature_brings_back_probabilities_that_underflow(untrained, tmp_path):
    classifier = untrained(copies=2)
    for variables in classifier.weights:
        variables["params"]["Dense_1"]["bias"] = np.float32([300, 0, -100])
    classifier.temperature = 200.0
    models.write_classifier(classifier, epath.Path(tmp_path / "model.onnx"))
    found, _ = run_onnx(tmp_path / "model.onnx", IMAGES)
    weights = np.exp([1.5, 0, -0.5])
    np.testing.assert_allclose(found[0], weights / weights.sum(), atol=0.01)


def test_programs_depend_on_neither_the_platform_nor_its_paths(untrained, tmp_path, monkeypatch):
    classifier, written = untrained(), []
    for on_cpu in (True, False):
        monkeypatch.setattr(devices, "on_cpu", lambda answer=on_cpu: answer)
        out = Path(omada_jax.export(classifier, tmp_path / str(on_cpu)))
        written.append({path.name: path.read_bytes() for path in out.iterdir()})
    assert written[0] == written[1]
    programs = [content for name, content in written[0].items() if name.startswith("model.")]
    assert len(programs) == 2 and not any(b".py" in content for content in programs)
    assert not any(os.fsencode(Path(__file__).parents[2]) in c for c in written[0].values())
    program = jax.export.deserialize(bytearray(written[0]["model.stablehlo"]))
    assert {"cpu", "cuda", "tpu"} <= set(program.platforms)


def test_dropout_passes_share_their_weights(untrained, tmp_path):
    classifier = untrained(**DROPOUT)
    models.write_classifier(classifier, epath.Path(tmp_path / "model.onnx"))
    model = onnx.load(tmp_path / "model.onnx")
    hidden = classifier.weights[0]["params"]["Dense_0"]["kernel"].shape
    assert [tuple(tensor.dims) for tensor in model.graph.initializer].count(hidden) == 1
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["class_names"] == ["cat", "dog", "eel"]


def test_weights_over_the_limit_go_beside_the_graph(untrained, tmp_path, monkeypatch):
    classifier = untrained()
    with monkeypatch.context() as patch:
        patch.setattr(onnx_graph, "INLINE_LIMIT", 1000)
        out = Path(omada_jax.export(classifier, tmp_path / "large")).rename(tmp_path / "moved")
    assert (out / "model.onnx.data").stat().st_size > (out / "model.onnx").stat().st_size
    found, _ = run_onnx(out / "model.onnx", IMAGES)
    np.testing.assert_allclose(found, classifier.predict(IMAGES), atol=1e-5)

    omada_jax.export(classifier, out)
    assert not (out / "model.onnx.data").exists()


def test_a_wrong_graph_is_not_exported(untrained, tmp_path, monkeypatch):
    monkeypatch.setitem(rules.RULES, "sub", rules.RULES["add"])
    with pytest.raises(UserError, match="differs from the network in JAX"):
        omada_jax.export(untrained(), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("function", "named"),
    [(jnp.sin, "sin"), (lambda x: x[1:], "slice"), (lambda x: x - x.mean(axis=0), "mean")],
)
def test_an_operation_without_a_rule_is_named(function, named):
    graph = onnx_graph.Graph(onnx_graph.Port("x", np.float32, ("batch", 4)))
    with pytest.raises(UserError, match=f"`{named}`"):
        tracing.trace(graph, lambda _, x: function(x), None)(None)


def test_a_generator_with_patches_and_odd_sides(random_weights, tmp_path):
    shape = Architecture((9, 7, 3), 3, 4, 2, (1, 2), base_size=3, patch=2, hidden=8)
    weights = random_weights(lambda key: Autoencoder(shape).init(key, IMAGES / 255, Layers()))
    generator = Generator(shape, weights)
    models.write_generator(generator, epath.Path(tmp_path))
    programs, codes = stablehlo.generator_programs(generator), generator.encode(IMAGES)
    for name, given, expected, tolerance in (
        ("encoder", IMAGES, codes, 1e-4),
        ("decoder", codes, generator.decode(codes), 1),
        ("latent_classifier", codes, generator.classify(codes), 1e-5),
    ):
        onnx.checker.check_model(tmp_path / f"{name}.onnx", full_check=True)
        program = jax.export.deserialize(bytearray(programs[name]))
        for found in (
            run_onnx(tmp_path / f"{name}.onnx", given)[0],
            np.asarray(program.call(files.flatten(weights), given)),
        ):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found.astype(float), expected, atol=tolerance)
            assert np.abs(found.astype(float) - expected).mean() < 0.01
