"""`format_1` is a bundle of the first release. Later ones must open it, so never write it again.

`format_1_expected.npz` has ten test digits, their labels, and the probabilities of the run.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import omada_jax
from omada_jax.errors import UserError

EXPECTED = dict(np.load(Path(__file__).with_name("format_1_expected.npz")))


def test_it_predicts_as_it_did(stored):
    bundle = omada_jax.load_bundle(stored)
    assert bundle.class_names == tuple("0123456789")
    found = bundle.predict(EXPECTED["images"])
    np.testing.assert_allclose(found, EXPECTED["probabilities"], atol=1e-5)
    np.testing.assert_array_equal(found.argmax(axis=1), EXPECTED["labels"])

    model = onnxruntime.InferenceSession(stored / "model.onnx", providers=["CPUExecutionProvider"])
    found, _ = model.run(None, {"images": EXPECTED["images"]})
    np.testing.assert_allclose(found, EXPECTED["probabilities"], atol=1e-5)


def test_one_image_is_not_taken_for_a_batch(stored):
    with pytest.raises(UserError, match=r"image\[None\]"):
        omada_jax.load_bundle(stored).predict(EXPECTED["images"][0])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=99), "Upgrade omada-jax"),
        (lambda m: m.pop("format"), "not written by omada-jax"),
        (lambda m: m.pop("preprocessing"), "'preprocessing' is missing"),
        (lambda m: m["class_names"].pop(), "9 classes, not 10"),
        (lambda m: m["preprocessing"].update(height=16), "image size"),
        (lambda m: m["classifier"].update(temperature=0), "temperature is 0"),
        (lambda m: m["classifier"].update(network="vit"), "no network called 'vit'"),
        (lambda m: m["classifier"]["sizes"].update(width=5), "does not fit weights.npz"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(stored, edit, message):
    manifest = json.loads((stored / "bundle.json").read_text())
    edit(manifest)
    (stored / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=message):
        omada_jax.load_bundle(stored).classifier()


def test_damaged_or_missing_weights_are_named(stored):
    weights = stored / "weights.npz"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"weights\.npz is damaged"):
        omada_jax.load_bundle(stored).classifier()
    weights.unlink()
    with pytest.raises(UserError, match=r"weights\.npz is missing"):
        omada_jax.load_bundle(stored).classifier()


def test_a_part_that_was_left_out_names_its_flag(stored):
    with pytest.raises(UserError, match="--generator"):
        omada_jax.load_bundle(stored).generator()
