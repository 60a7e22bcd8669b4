"""What a notebook's user meets: printed objects, paths, types and the cost of one image."""

import json
import os
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax.classifier.model import Model
from omada_jax.evaluation import Predictions

STORED = Path(__file__).parents[1] / "released" / "0.1.0"


@pytest.fixture(scope="module")
def run():
    return omada_jax.open_run(STORED / "finished")


def test_objects_print_what_they_hold(run):
    accuracy = f"{run.metrics['test']['accuracy']:.2%}"
    for shown, expected in (
        (run, accuracy),
        (omada_jax.open_run(STORED / "muon"), "not finished"),
        (run.predictions(), f"53 rows, 10 classes; accuracy {accuracy}"),
        (Predictions([[[0.0, 0.0]]] * 3), "3 members; mean confidence 50.00%"),
        (run.dataset(), "96 train, 50 validation, 53 test"),
        (run.classifier(), f"temperature {run.metrics['temperature']:.3f}"),
        (run.generator(), "codes of 4 numbers"),
        (run.omada_set(), "96 softly labelled"),
        (omada_jax.load_bundle(STORED / "bundle"), "classifier, generator, omada_set"),
    ):
        assert expected in repr(shown) and len(repr(shown)) < 1000


@pytest.mark.parametrize("name", omada_jax.__all__)
def test_every_function_has_a_return_type_that_editors_can_see(name):
    value = getattr(omada_jax, name)
    assert f"import {name} as {name}\n" in Path(omada_jax.__file__).read_text()
    if not isinstance(value, type):
        assert typing.get_type_hints(value)["return"] is not typing.Any


@pytest.mark.parametrize("kind", [str, Path])
def test_a_classifier_takes_files_by_either_kind_of_path(kind, run, tmp_path):
    Image.fromarray(run.dataset().test.images[3, ..., 0]).save(tmp_path / "three.png")
    classifier = omada_jax.open_run(kind(run.workdir)).classifier()
    for given in (kind(tmp_path), kind(tmp_path / "three.png"), [kind(tmp_path / "three.png")]):
        np.testing.assert_allclose(classifier.logits(given), run.predictions().logits[:, 3:4], 1e-4)


def test_few_images_are_padded_only_to_a_power_of_two(run, monkeypatch):
    sizes, original = [], Model.logits

    def logits(model, variables, images, mask):
        sizes.append(len(images))
        return original(model, variables, images, mask)

    monkeypatch.setattr(Model, "logits", logits)
    classifier, images = run.classifier(), run.dataset().train.images
    assert [len(classifier.predict(images[:count])) for count in (1, 3, 4, 96)] == [1, 3, 4, 96]
    assert sizes == [1, 4, 64]


@pytest.mark.slow
def test_a_run_is_explored_without_its_data(run, tmp_path, caplog):
    moved = Path(shutil.copytree(run.workdir, tmp_path / "run"))
    record = json.loads((moved / "config.json").read_text())
    record["dataset"]["source"] = str(tmp_path / "gone")
    (moved / "config.json").write_text(json.dumps(record))
    explorer, image = omada_jax.open_run(moved).explorer(), run.dataset().test.images[0]
    assert "Decoded images stand in" in caplog.text and "decoded" in explorer.dataset.name
    target = explorer.dataset.train.labels[0]
    found, expected = (
        each.attack(image, target, whole=True) for each in (explorer, run.explorer())
    )
    np.testing.assert_array_equal(found.attack.images, expected.attack.images)
    with pytest.raises(omada_jax.UserError, match="elsewhere"):
        omada_jax.open_run(moved).explorer(tmp_path / "elsewhere")


@pytest.mark.slow
def test_the_compilation_cache_is_on_even_after_jax_has_been_used(tmp_path):
    script = (
        "import jax, sys, omada_jax; jax.numpy.ones(3).sum();"
        "run = omada_jax.open_run(sys.argv[1]); classifier = run.classifier();"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0);"
        "classifier.predict(run.dataset().test.images)"
    )
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script, STORED / "finished"], env=environment, check=True)
    assert list((tmp_path / "omada-jax" / "compiled").iterdir())
