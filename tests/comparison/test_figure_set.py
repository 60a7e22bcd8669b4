"""`omada compare --figures`."""

import json

import pytest
from matplotlib.figure import Figure
from PIL import Image

import omada_jax
from omada_jax.commands import main
from omada_jax.comparison import runner
from omada_jax.comparison.figure_set import FigureSet
from omada_jax.comparison.study import studies_of_table
from omada_jax.reports.comparison import charts
from omada_jax.storage import files
from tests.support import TINY

pytestmark = pytest.mark.slow


def planned(folder, figures, networks="", data_sets="", spec="", **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    found = FigureSet(figures, networks, data_sets, spec, overrides, 2, files.absolute(folder))
    return {study.output.name: study for study in found.studies}


def test_the_figures_have_the_papers_rows_and_share_the_tables_runs(tmp_path):
    studies = planned(tmp_path, "1,6,a7,S7")
    assert {name: len(study.jobs) for name, study in studies.items()} == {
        "mnist-wrn": 1,
        "cifar10-densenet": 16,
        "cifar10-wrn": 16,
        "cifar100-wrn": 1,
        "cifar10-wrn-slides-batch": 12,
        "cifar100-wrn-slides-batch": 12,
    }
    names = {job.name for study in studies.values() for job in study.jobs}
    for table, rows in (("omada", ["base", "omada_se"]), ("camixup", ["augmix", "augcamixup"])):
        for study in studies_of_table(table, {}, 2, files.absolute(tmp_path)):
            assert {job.name for row in rows for job in study.rows[row]} <= names


def test_a_smaller_config_takes_each_data_sets_own_source(tmp_path):
    studies = planned(tmp_path, "5,A2", "small", "CIFAR-10=mine.npz, svhn", "small")
    configs = {name: study.jobs[0].config for name, study in studies.items()}
    assert {
        name: (c.data.source, c.augment.flip, c.train.epochs) for name, c in configs.items()
    } == {
        "cifar10-small": ("mine.npz", True, 30),
        "svhn-small": ("tfds:svhn_cropped", False, 30),
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--figures=2", "Unknown figure '2'"),
        ("--figures=3 --networks=wnr", "Did you mean 'wrn'"),
        ("--figures=3 --datasets=digits", "give --config.data.source"),
        ("--figures=6 --networks=vgg", "does not name densenet or wrn"),
        ("--figures=A7 --datasets=svhn", "does not name cifar100"),
        ("--figures=6 --config=digits", "data.ood_source"),
        ("--figures=3 --datasets=cifar10,svhn --config.data.source=digits", "Give each its own"),
        ("--figures=3 --methods=base", "chooses the methods"),
        ("--figures=3 --config=digits:ensemble=deep", "chooses the methods"),
        ("--config=digits --methods=base --networks=wrn", "go with --figures"),
    ],
)
def test_mistakes_are_named_before_any_work(flags, message, tmp_path, capsys):
    assert main(["compare", f"--workdir={tmp_path}", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_each_figure_takes_its_own_rows_and_variant(tmp_path, monkeypatch):
    """Every value is a text's place in `texts`, so a bar tells where it came from."""
    figures = FigureSet("5,A5,A6,headline,S1", "wrn", "", "", {}, 1, files.absolute(tmp_path))
    texts = [""]

    def figure(*names):
        texts.append(" ".join(names))
        return {"mean": (len(texts) - 1) / 100, "std": 0}

    metrics = "ace ace_scaled ace_last ace_one_pass accuracy ece member_accuracy member_ece"
    for study in figures.studies:
        place, rows = study.output.name, study.rows
        methods = {row: {m: figure(place, row, m) for m in metrics.split()} for row in rows}
        comparison = {"methods": methods, "noise_floor": {r: {} for r in rows}, "seeds": [0]}
        dataset = {"name": "<b>", "counts": {"train": 1, "test": 1}}
        comparison |= {"dataset": dataset, "split": "test"}
        files.write_json(study.output / "comparison.json", comparison)
    shown = set()

    def draw(kind, found, *_):
        bars = [(group, *pair) for group, own in found.items() for pair in own.items()]
        shown.update((group, label, texts[round(bar.mean)]) for group, label, bar in bars)
        return Figure()

    monkeypatch.setattr(charts, "_draw", draw)
    monkeypatch.setattr(charts, "png_and_pdf", lambda figure: {"png": b""})
    assert not figures.is_drawn()
    assert "9 of 10 pictures" in (summary := figures.draw()) and "9.8" in summary
    assert shown >= {
        ("wrn", "omada, scaled", "cifar100-wrn omada ace_scaled"),
        ("wrn", "ceda", "cifar10-wrn ceda ace_last"),
        ("wrn", "dropout, one pass", "cifar10-wrn base+ensemble=dropout ace_one_pass"),
        ("Deep ensemble", "std_aug, members", "cifar100-wrn-slides-deep std_aug member_ece"),
        ("BatchEnsemble", "mixup", "cifar10-wrn-slides-batch mixup accuracy"),
    }
    assert "<b>" not in (tmp_path / "figures/index.html").read_text(encoding="utf-8")
    assert figures.is_drawn()
    files.write_json(study.output / "comparison.json", comparison | {"seeds": [1]})
    assert not figures.is_drawn()


@pytest.mark.extended
def test_one_command_trains_draws_and_lists_the_figures(tmp_path, capsys, monkeypatch):
    flags = [f"--config={TINY}", "--networks=small", "--seeds=1", "--figures=1,5,6,A1,A7"]
    flags += [f"--keep={tmp_path / 'kept'}", "--config.train.epochs=1"]
    assert main(["compare", *flags, f"--workdir={tmp_path}"]) == 0
    assert "4 of 5 pictures drawn" in capsys.readouterr().out
    listed = json.loads((tmp_path / "figures/index.json").read_text())["figures"]
    page = (tmp_path / "figures/index.html").read_text(encoding="utf-8")
    assert listed["5"] == ["omada-5-ace.png", "omada-5-ace.pdf"] and listed["6"] == []
    assert "no out-of-distribution images" in page
    for own in filter(None, listed.values()):
        assert f'href="{own[0]}"' in page and Image.open(tmp_path / "figures" / own[0]).width > 500

    comparison = json.loads((tmp_path / "small/comparison.json").read_text())
    assert list(comparison["methods"]) == ["base", "omada"]
    metrics = omada_jax.open_run(tmp_path / "runs" / comparison["runs"]["omada"][0]).metrics
    last = comparison["details"]["omada"]["figures"]["ace_last"]["mean"]
    assert last == metrics["checkpoints"]["last"]["ace"]

    assert main(["compare", *flags, f"--workdir={tmp_path}", "--jobs"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[1:4:2] == [
        "finished",
        "figures/index.html",
    ]

    # Kept figures give the charts without the runs, but not the pictures that a run drew.
    monkeypatch.setattr(runner, "pipeline", None)
    assert main(["compare", *flags, f"--workdir={tmp_path / 'new'}"]) == 0
    assert "is gone" in capsys.readouterr().out
    for name in ("omada-5-ace.png", "omada-A7-temperature.png"):
        pair = [(folder / "figures" / name).read_bytes() for folder in (tmp_path, tmp_path / "new")]
        assert pair[0] == pair[1]
