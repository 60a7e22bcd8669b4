"""Whole runs, as the command and the library make them."""

import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn import metrics as reference

import omada_jax
from omada_jax.classifier.trained import Classifier
from omada_jax.commands import main
from omada_jax.data import Split
from omada_jax.omada.attack.labelling import reencoding
from omada_jax.runs.estimates import workload
from omada_jax.runs.plan import make_plan
from omada_jax.runs.workdir import lock
from omada_jax.storage import checkpoints, files
from tests.support import TINY, assert_trees_equal, logits_of, tiny_config

pytestmark = pytest.mark.slow


def train(choices, workdir, *flags):
    return main(["train", f"--config={TINY}:{choices}", f"--workdir={workdir}", *flags])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "omada"
    assert train("omada", folder) == 0
    return folder


def test_the_metrics_are_those_of_the_stored_predictions(workdir):
    metrics = json.loads((workdir / "metrics.json").read_text())
    stored = np.load(workdir / "predictions/test.npz")
    run = omada_jax.open_run(workdir)
    test = run.dataset().test
    np.testing.assert_array_equal(stored["labels"], test.labels)
    assert stored["logits"].shape == (1, 53, 10)
    for name, temperature in (("test", 1), ("test_scaled", metrics["temperature"])):
        probs = special.softmax(stored["logits"][0].astype(float) / temperature, axis=-1)
        assert metrics[name]["n"] == 53
        assert metrics[name]["accuracy"] == reference.accuracy_score(test.labels, probs.argmax(-1))
        nll = reference.log_loss(test.labels, probs, labels=range(10))
        assert metrics[name]["nll"] == pytest.approx(nll)
    np.testing.assert_allclose(run.classifier().predict(test.images), probs, atol=1e-5)
    last = run.classifier("last").evaluate(test.images, test.labels)
    assert last["nll"] == pytest.approx(metrics["checkpoints"]["last"]["nll"], abs=1e-5)


def test_calibrating_on_the_validation_split_gives_the_runs_temperature(workdir):
    run = omada_jax.open_run(workdir)
    validation = run.dataset().validation
    fitted = run.classifier().calibrate(validation.images, validation.labels)
    assert fitted == pytest.approx(run.metrics["temperature"], rel=1e-3)


def test_it_leaves_figures_and_a_report(workdir):
    for name in [
        "attack_paths",
        "attack_map",
        "reconstructions",
        "omada_samples",
        "reliability",
        "gap",
    ]:
        assert np.ptp(np.asarray(Image.open(workdir / "figures" / f"{name}.png"))) > 0
    assert "Latent classifier" in (workdir / "report.html").read_text()
    assert "jax" in json.loads((workdir / "config.json").read_text())["versions"]


def test_running_again_changes_nothing(workdir, capsys):
    before = contents(workdir)
    assert train("omada", workdir, "--config.runtime.checkpoint_seconds=5") == 0
    assert "test accuracy" in capsys.readouterr().out
    assert contents(workdir) == before


def test_another_config_is_refused_with_the_difference(workdir, capsys):
    before = contents(workdir)
    assert train("omada", workdir, "--config.train.epochs=4") == 1
    assert "train.epochs: 3 there, 4 now" in capsys.readouterr().err
    assert contents(workdir) == before


def test_other_images_are_refused(workdir):
    dataset = omada_jax.open_run(workdir).dataset()
    changed = dataclasses.replace(dataset, test=dataset.validation)
    with pytest.raises(omada_jax.UserError, match="the test images"):
        omada_jax.train(tiny_config(), workdir, changed)


def test_a_workdir_in_use_is_refused(workdir, capsys):
    with lock(files.absolute(workdir)):
        assert train("omada", workdir) == 1
    assert "Another run" in capsys.readouterr().err


def test_a_users_own_files_are_not_overwritten(tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert train("base", tmp_path) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / "report.html": b"mine"}


def test_a_variant_beside_it_reuses_the_generator_and_set_and_warns_of_a_poor_one(workdir, capsys):
    other = workdir.with_name("hard")
    assert train("omada_h", other, "--config.seed=1") == 0
    messages = capsys.readouterr().err
    assert messages.count("Reusing") == 2
    assert messages.index("unlikely to help") < messages.index("classifier:")
    assert not (other / "checkpoints/generator").exists()
    assert not np.allclose(logits_of(other), logits_of(workdir))


def test_teachers_are_baselines_whose_calibrated_mean_labels_the_set(workdir):
    baselines = [
        omada_jax.train(tiny_config("base", ensemble__first_member=member), workdir / where)
        for member, where in enumerate(["../baseline", "../apart/baseline"])
    ]
    taught = workdir.with_name("taught")
    assert train("caomada", taught, "--config.attack.teachers=2") == 0
    assert [path.name for path in (taught / "teachers").iterdir()] == ["1"], "0 was beside it"
    run, together = omada_jax.open_run(taught), baselines[0].classifier()
    together = Classifier(
        together.model,
        [baseline.classifier().weights[0] for baseline in baselines],
        together.preprocessing,
        together.class_names,
    )
    together.calibrate(run.dataset().validation.images, run.dataset().validation.labels)
    samples = run.omada_set()
    np.testing.assert_allclose(samples.soft_labels, together.predict(samples.images), atol=1e-5)
    assert json.loads((taught / "timing.json").read_text())["seconds"]["teachers"] > 0


@pytest.mark.extended
def test_omada_plus_runs_and_its_seeds_can_share_their_teachers(workdir):
    shared = {"attack__teachers": 1, "attack__share_teachers": True, "generator__patch": 2}
    folder = workdir.parent / "plus"
    baseline = omada_jax.train(tiny_config("base"), workdir.with_name("baseline"))
    run = omada_jax.train(tiny_config("omada_plus", seed=1, **shared), folder)
    assert not (folder / "teachers").exists(), "the baseline of seed 0 was beside it"
    samples, teacher = run.omada_set(), baseline.classifier().predict
    relabel = reencoding(run.generator(), teacher, run.dataset().validation)
    np.testing.assert_allclose(samples.soft_labels, relabel(samples.images), atol=1e-3)
    assert 0 <= run.metrics["omada_set"]["label_agreement"] <= 1


def test_no_validation_or_test_image_reaches_the_generator_or_the_set(workdir, tmp_path):
    first = omada_jax.open_run(workdir)
    dataset = first.dataset()
    inverted = {
        name: Split(255 - getattr(dataset, name).images, getattr(dataset, name).labels[::-1])
        for name in ("validation", "test")
    }
    changed = dataclasses.replace(dataset, **inverted)
    generator = omada_jax.train_generator(tiny_config(), tmp_path / "run", changed)
    second = omada_jax.train(tiny_config(), tmp_path / "run", changed)
    assert (tmp_path / "run/checkpoints/generator").exists(), "it must be trained anew"
    assert_trees_equal(generator.variables, first.generator().variables)
    assert_trees_equal(vars(second.omada_set()), vars(first.omada_set()))


@pytest.mark.parametrize("ensemble", ["batch", "dropout"])
def test_ensembles_report_members_gates_ood_and_shift(ensemble, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(21, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "noise.npz", x_test=noise)
    config = tiny_config(
        f"camixup,ensemble={ensemble}",
        data__ood_source=tmp_path / "noise.npz",
        shift__source="computed",
        shift__examples=5,
    )
    metrics = omada_jax.train(config, tmp_path / "run").metrics
    members = {"batch": 2, "dropout": 3}[ensemble]
    assert len(metrics["members"]) == len(logits_of(tmp_path / "run")) == members
    assert ("one_pass" in metrics) == (ensemble == "dropout")
    assert (metrics["ood"]["n"], len(metrics["shift"]["corruptions"])) == (21, 15)
    assert (tmp_path / "run/figures/gate.png").exists()


def test_importing_touches_no_device_and_training_needs_no_tensorflow():
    script = (
        "import sys, omada_jax; assert 'jax' not in sys.modules;"
        "[getattr(omada_jax, name) for name in omada_jax.__all__];"
        "from jax._src import xla_bridge; assert not xla_bridge.backends_are_initialized();"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_dry_run_counts_the_bytes_that_the_run_stores(workdir):
    loads = workload.count(make_plan(tiny_config("omada"), workdir))
    folder = files.absolute(workdir)

    def size(arrays):
        return pytest.approx(sum(array.nbytes for array in arrays.values()), abs=64)

    for phase in ("generator", "classifier"):
        saved = checkpoints.read_latest(folder / "checkpoints" / phase)
        assert loads[phase].work.checkpoint_bytes == size(saved.arrays)
    (samples,) = folder.glob("artefacts/set-*/arrays.npz")
    assert sum(loads["set"].work.stored.values()) == size(files.read_arrays(samples))
    # The best and the last weights, once while it trains and once in its artefact.
    last = files.flatten(omada_jax.open_run(workdir).generator("last").variables)
    assert sum(loads["generator"].work.stored.values()) / 4 == size(last)


def test_a_dry_run_estimates_every_phase_and_writes_nothing(tmp_path, capsys):
    assert train("omada", tmp_path / "run", "--dry-run") == 0
    shown = capsys.readouterr().out
    assert re.search(r"time .*generator \d.*attack \d.*classifier \d.*\nmemory +about \d", shown)
    assert not (tmp_path / "run").exists()
