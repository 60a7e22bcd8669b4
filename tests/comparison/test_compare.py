import csv
import json
import shutil

import numpy as np
import pytest
from scipy import special, stats

import omada_jax
from omada_jax.commands import main
from omada_jax.comparison import runner, schedule, statistics
from omada_jax.comparison.entries import jobs_for
from omada_jax.comparison.finished import Finished
from omada_jax.comparison.study import studies_of_table
from omada_jax.evaluation import Predictions, summarise
from omada_jax.reports.comparison import comparison_tables as tables
from omada_jax.reports.comparison.comparison_page import render_comparison
from omada_jax.runs.workdir import lock
from omada_jax.storage import files
from tests.support import TINY, logits_of, tiny_config

pytestmark = pytest.mark.slow

DEEP = "camixup+ensemble=deep"


def compare(workdir, *flags):
    return main(["compare", f"--config={TINY}", f"--workdir={workdir}", *flags])


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    assert compare(folder, "--methods", f"camixup,{DEEP}", "--seeds", "2") == 0
    return folder


def runs_of(workdir, row):
    names = json.loads((workdir / "comparison.json").read_text())["runs"][row]
    return [workdir / "runs" / name for name in names]


def test_the_outputs_hold_the_runs_figures(workdir):
    found = json.loads((workdir / "comparison.json").read_text())["methods"][DEEP]["nll_scaled"]
    values = [
        omada_jax.open_run(run).metrics["test_scaled"]["nll"] for run in runs_of(workdir, DEEP)
    ]
    assert values[0] != values[1]
    assert found == {"mean": np.mean(values), "std": np.std(values, ddof=1), "values": values}
    rows = csv.DictReader((workdir / "comparison.csv").read_text().splitlines())
    (row,) = [row for row in rows if (row["method"], row["metric"]) == (DEEP, "nll_scaled")]
    assert float(row["mean"]) == pytest.approx(found["mean"])
    for suffix in ("md", "tex", "html"):
        assert f"{found['mean']:.3f}" in (workdir / f"comparison.{suffix}").read_text()


def test_an_ensemble_of_shared_members_equals_one_trained_whole(workdir, tmp_path):
    assert len(list(workdir.glob("runs/*/tensorboard"))) == 4, "two members for each seed"
    omada_jax.train(tiny_config("camixup,ensemble=deep", seed=1), tmp_path)
    np.testing.assert_array_equal(logits_of(runs_of(workdir, DEEP)[1]), logits_of(tmp_path))


def test_finished_runs_are_not_trained_again(workdir, monkeypatch):
    monkeypatch.setattr(runner, "pipeline", None)
    assert compare(workdir, "--methods", f"{DEEP},camixup", "--seeds", "2") == 0


def test_the_validation_split_shows_nothing_of_the_test_images(workdir, tmp_path):
    shutil.copytree(workdir / "runs", tmp_path / "runs")
    assert compare(tmp_path, "--methods=camixup", "--seeds=2", "--split=validation") == 0
    found = json.loads((tmp_path / "comparison.json").read_text())["methods"]["camixup"]
    stored = [omada_jax.open_run(run).metrics for run in runs_of(tmp_path, "camixup")]
    for metric, section in (("nll", "validation"), ("nll_scaled", "validation_scaled")):
        expected = [metrics[section]["nll"] for metrics in stored]
        assert found[metric]["values"] == pytest.approx(expected, rel=1e-4)
    assert "50 validation images" in (tmp_path / "comparison.html").read_text()


def test_kept_figures_stand_in_for_runs_that_are_gone(workdir, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "pipeline", None)
    flags = [f"--methods=camixup,{DEEP}", "--seeds=2", f"--keep={tmp_path / 'kept'}"]
    assert compare(workdir, *flags[:2]) == 0
    whole = json.loads((workdir / "comparison.json").read_text())
    assert compare(workdir, *flags) == 0
    # Where the data lies is no part of a kept run's name.
    assert compare(tmp_path / "new", *flags, f"--config.data.cache_dir={tmp_path / 'cache'}") == 0
    again = json.loads((tmp_path / "new/comparison.json").read_text())
    assert again["methods"] == whole["methods"]
    intervals = [found["differences"][DEEP]["nll"]["interval"] for found in (again, whole)]
    np.testing.assert_allclose(*intervals, atol=5e-4)

    entry = min((tmp_path / "kept").iterdir())
    kept = json.loads(entry.read_text())
    for change, message in (
        ({"fingerprints": {}}, "other images"),
        ({"format_version": 2}, "Upgrade"),
        ({"test": []}, "does not hold"),
    ):
        entry.write_text(json.dumps(kept | change))
        assert compare(tmp_path / "new", *flags) == 1
        assert message in capsys.readouterr().err


def test_a_run_held_elsewhere_is_left_until_last(tmp_path, monkeypatch):
    held, free = jobs_for(TINY, {}, ["base"], 2)["base"]
    runs, finished = files.absolute(tmp_path), []
    monkeypatch.setattr(runner.pipeline, "run", lambda plan: finished.append(plan.workdir.name))
    monkeypatch.setattr(runner.results, "are_written", lambda folder: folder.name in finished)
    other_machine = lock(runs / held.name)
    other_machine.__enter__()
    monkeypatch.setattr(schedule.time, "sleep", lambda _: other_machine.__exit__(None, None, None))
    runner.Runner(runs).train_missing([held, free])
    assert finished == [free.name, held.name]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods=base,omda", "Unknown method"),
        ("--methods=base,base", "given once"),
        ("--methods=mixup,ensemble=deep", "+ joins"),
        ("--methods=base --baseline=mixup", "Unknown baseline"),
        ("--methods=base --seeds=0", "1 or more"),
        ("--methods=base,mixup+data.split_seed=1", "different test images"),
        ("--table=omada", "--table chooses"),
    ],
)
def test_mistakes_are_named_before_any_work(flags, message, tmp_path, capsys):
    assert compare(tmp_path, *flags.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("table", ["omada", "camixup"])
def test_every_published_row_has_a_run(table, tmp_path):
    for study in studies_of_table(table, {}, 1, files.absolute(tmp_path)):
        assert [job.config.method for job in study.jobs] == list(study.published)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "tfds:cifar10_corrupted"),
        ({"data.source": "digits"}, "computed"),
        ({"data.source": "digits", "shift.source": "folder"}, "folder"),
    ],
)
def test_a_table_on_other_data_corrupts_that_data(overrides, expected, tmp_path):
    study, _ = studies_of_table("camixup", overrides, 1, files.absolute(tmp_path))
    assert {job.config.shift.source for job in study.jobs} == {expected}


def test_over_seeds_alone_the_interval_is_scipys_paired_one():
    first, second = np.random.default_rng(0).normal(size=(2, 5))
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert statistics.paired_interval(first - second) == pytest.approx(list(expected))
    assert statistics.paired_interval(np.ones(1)) is None


def simulated(sharpness, seeds=(0, 1, 2)):
    """Runs whose logits are the true ones, times `sharpness`, with a little noise."""
    rng = np.random.default_rng(0)
    true = 2 * rng.normal(size=(600, 3))
    labels = rng.multinomial(1, special.softmax(true, axis=-1)).argmax(axis=-1)
    noisy = [true + 0.1 * np.random.default_rng(100 + s).normal(size=true.shape) for s in seeds]
    tests = [Predictions(sharpness * logits, labels) for logits in noisy]
    return [Finished.of(summarise(t, t, bootstrap=0), t, 1.0, 15) for t in tests]


def test_verdicts_and_names_stay_text():
    name = "=<b>a_b|c&</b>"
    rows = {"base": simulated(1), "twin": simulated(1, seeds=(3, 4, 5)), name: simulated(3)}
    comparison = statistics.compare(rows, "base")
    verdicts = {
        row: [found[metric]["verdict"] for metric in ("accuracy", "ece", "nll", "nll_scaled")]
        for row, found in comparison["differences"].items()
    }
    none = "no clear difference"
    assert verdicts == {"twin": [none] * 4, name: [none, "worse", "worse", none]}

    comparison |= {"published": {"base": {"accuracy": 0.9123}}, "seeds": [0], "shift_source": None}
    comparison["dataset"] = {"name": name, "counts": {"train": 1, "test": 600}}
    comparison["split"] = "test"
    table = tables.results_table(comparison)
    assert table[2][:2] == ["base, published", "91.23"]
    assert "<b>" not in render_comparison(comparison)
    assert r"=\<b\>a_b\|c&" in tables.as_markdown(table)
    assert r"a\_b$|$c\&" in tables.as_latex(table)
    assert f"'{name}" in tables.as_csv(comparison)
