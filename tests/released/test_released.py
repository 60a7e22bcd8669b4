"""What each release offered, and what 0.1.0 wrote, still works. Never write its folder again."""

import functools
import importlib
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import omada_jax
from omada_jax.commands import main
from omada_jax.config.loading import flatten
from omada_jax.methods import METHODS, Augmentation, Method
from omada_jax.methods.smoothing import LabelSmoothing
from tests.released.write_fixtures import COMPARED, FINISHED, INTERRUPTED
from tests.support import TINY, logits_of, tiny_config

FOLDER = Path(__file__).with_name("0.1.0")
SURFACES = {
    path.parent.name: json.loads(path.read_text()) for path in FOLDER.parent.glob("*/surface.json")
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    return Path(shutil.copytree(FOLDER, tmp_path / "stored"))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("release", "module"), [(r, m) for r in sorted(SURFACES) for m in SURFACES[r]["names"]]
)
def test_every_name_imports_and_keeps_its_parameters(release, module):
    for name, parameters in SURFACES[release]["names"][module].items():
        value = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if parameters:
            now = inspect.signature(value).parameters
            kept = [p for p in now.values() if p.name not in ("parent", "name")]
            # A new keyword-only parameter moves no argument, wherever it stands.
            kept.sort(key=lambda p: p.kind is p.KEYWORD_ONLY and p.name not in parameters)
            assert [p.name for p in kept[: len(parameters)]] == parameters, name
            assert all(p.default is not p.empty for p in kept[len(parameters) :]), name


@pytest.mark.slow
def test_an_old_path_gives_the_moved_module_in_a_new_process():
    script = (
        "import omada_jax.attack.paths, omada_jax.omada.attack.paths as new;"
        "from omada_jax.runtime import files; from omada_jax import workdir;"
        "assert omada_jax.attack.paths is new and files is workdir.files"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("release", sorted(SURFACES))
def test_every_key_keeps_its_value_and_every_flag_is_there(release, capsys):
    surface = SURFACES[release]
    assert set(surface["api"]) <= set(omada_jax.__all__)
    for name, keys in surface["configs"].items():
        now = json.loads(json.dumps(flatten(omada_jax.load_config(name))))
        if keys["runtime.needs_accelerator"] and METHODS[keys["method"]].sampler:
            # Runs that began with 4 samples, or with paths to boundaries, keep them.
            keys = keys | {"attack.samples_per_path": 1, "attack.boundary_fraction": 0.0}
        if keys["data.resize"] == "backbone":
            keys = keys | {"data.resize": "stretch"}  # Runs that began with a crop keep it.
        assert {key: now[key] for key in keys} == keys
    for command, flags in surface["flags"].items():
        with pytest.raises(SystemExit):
            main([command, "--help"])
        shown = capsys.readouterr().out
        assert [flag for flag in flags if flag not in shown] == []


@pytest.mark.slow
def test_a_program_that_hands_configs_to_the_lower_layers_still_runs():
    from omada_jax.attack.omada_set import set_size

    from omada_jax import data, shift
    from omada_jax.classifier.model import Inputs, Model
    from omada_jax.classifier.task import ClassifierTask
    from omada_jax.methods import Ingredients, build_augmentations

    section, config = data.default_config(), omada_jax.load_config("digits:mixup")
    section.train_examples = 64
    dataset = data.load(section)
    shift.check_source(shift.default_config(), dataset)
    model = Model.from_config(config, Inputs.of(dataset.train.images, 10))
    task = ClassifierTask(config, dataset, model, build_augmentations(Ingredients(config, dataset)))
    assert (task.steps, set_size(config.attack, 64)) == (30, 256)


@pytest.mark.slow
def test_a_registered_stage_may_change_the_size_of_the_images(tmp_path, monkeypatch):
    class Inner(Augmentation):
        def apply(self, state, batch, key):
            return batch.replace(images=batch.images[:, 1:-1, 1:-1])

    monkeypatch.setitem(METHODS, "inner", Method(lambda given: [Inner()]))
    config = tiny_config("inner,net=wrn", model__width=1, train__epochs=1)
    assert omada_jax.train(config, tmp_path).metrics["test"]["n"] == 53


@pytest.mark.slow
def test_rows_that_differ_in_any_key_that_a_method_reads_are_trained_apart(tmp_path, monkeypatch):
    method = Method(lambda given: [LabelSmoothing(given.config.attack.step_size)])
    monkeypatch.setitem(METHODS, "reader", method)
    rows = ["reader", "reader+attack.step_size=0.9"]
    found = omada_jax.compare(TINY, rows, tmp_path, {"train.epochs": 1}, seeds=1).figures["methods"]
    assert found[rows[0]]["nll"] != found[rows[1]]["nll"]


def test_a_finished_run_is_left_as_it_is(stored):
    before = contents(stored)
    assert main(["train", *FINISHED, f"--workdir={stored / 'finished'}"]) == 0
    assert contents(stored) == before


def test_the_run_and_the_bundle_give_the_stored_logits_and_set():
    run, bundle = omada_jax.open_run(FOLDER / "finished"), omada_jax.load_bundle(FOLDER / "bundle")
    images = run.dataset().test.images
    for source in (run, bundle):
        found = source.classifier().logits(images)
        np.testing.assert_allclose(found, logits_of(run.workdir), atol=1e-4)
        assert len(source.omada_set()) == 96
    np.testing.assert_array_equal(run.generator().encode(images), bundle.generator().encode(images))


@pytest.mark.slow
def test_a_new_run_beside_it_reuses_its_artefacts_and_trains_to_its_logits(stored, capsys):
    assert main(["train", *FINISHED, f"--workdir={stored / 'new'}"]) == 0
    assert capsys.readouterr().err.count(f"Reusing {stored}/finished/artefacts") == 3
    np.testing.assert_allclose(logits_of(stored / "new"), logits_of(stored / "finished"), atol=1e-3)
    other = ["--config.attack.seed=1", "--config.seed=1", "--dry-run"]
    assert main(["train", *FINISHED, *other, f"--workdir={stored / 'other'}"]) == 0
    made = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "already" in line]
    assert made == ["generator"]


@pytest.mark.slow
@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_resumes_to_the_unbroken_result(name, stored, capsys):
    assert main(["train", INTERRUPTED[name], f"--workdir={stored / name}"]) == 0
    assert "Resuming the classifier at step 9" in capsys.readouterr().err
    unbroken = np.load(stored / f"{name}_unbroken.npz")["logits"]
    np.testing.assert_allclose(logits_of(stored / name), unbroken, atol=1e-3)


@pytest.mark.parametrize("source", ["comparison", "kept"])
@pytest.mark.slow
def test_a_comparison_trains_nothing_again(source, stored):
    before = json.loads((stored / "comparison/comparison.json").read_text())
    workdir = stored / ("comparison" if source == "comparison" else "new")
    runs = contents(workdir / "runs")
    keep = [f"--keep={stored / 'kept'}"] * (source == "kept")
    assert main(["compare", *COMPARED, *keep, f"--workdir={workdir}"]) == 0
    assert contents(workdir / "runs") == runs
    after = json.loads((workdir / "comparison.json").read_text())
    assert (after["methods"], after["runs"]) == (before["methods"], before["runs"])


def test_a_retired_key_is_dropped_only_at_the_value_that_became_the_rule(stored):
    path = stored / "finished/config.json"
    record = json.loads(path.read_text())
    record["config"]["attack"] |= {"fresh": False, "targets": "uniform"}
    path.write_text(json.dumps(record))
    assert "fresh" not in omada_jax.open_run(path.parent).config.attack
    record["config"]["attack"]["fresh"] = True
    path.write_text(json.dumps(record))
    with pytest.raises(omada_jax.UserError, match=r"attack\.fresh"):
        omada_jax.open_run(path.parent)
