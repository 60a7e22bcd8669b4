"""The numbers behind a comparison's charts, and what is drawn of them."""

import dataclasses

import numpy as np
import pytest
from scipy import special
from sklearn import calibration, metrics

from omada_jax.comparison import details, statistics
from omada_jax.comparison.finished import Finished
from omada_jax.evaluation import Predictions, summarise
from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.reports.comparison import charts, comparison_page
from omada_jax.reports.comparison import comparison_tables as tables
from omada_jax.reports.figures import comparison_figures as figures
from omada_jax.reports.figures.drawing import png_and_pdf


def predictions(seed, sharpness=2.0, rows=300):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, 3))
    labels = rng.multinomial(1, special.softmax(logits, axis=-1)).argmax(axis=-1)
    return Predictions(sharpness * logits, labels)


def test_the_seeds_curves_are_scikit_learns_for_their_predictions_together():
    runs = [predictions(0), predictions(1, 1.0, rows=100)]
    found = details.of_row([details.of_run({}, outcomes_of(run), 15) for run in runs])
    right, sure = [run.answers == run.labels for run in runs], [run.confidence for run in runs]
    accuracy, confidence = calibration.calibration_curve(
        np.concatenate(right), np.concatenate(sure), n_bins=15
    )
    np.testing.assert_allclose(found["reliability"]["accuracy"], accuracy, atol=2e-5)
    np.testing.assert_allclose(found["reliability"]["confidence"], confidence, atol=2e-5)
    recalls = [metrics.recall_score(run.labels, run.answers, average=None) for run in runs]
    means = [[run.confidence[run.labels == k].mean() for k in range(3)] for run in runs]
    np.testing.assert_allclose(found["class_gap"], np.subtract(recalls, means).mean(0), atol=2e-5)


def test_the_temperature_curves_pass_through_the_reported_figures():
    test, validation = predictions(0), predictions(1)
    summary = summarise(test, validation, bootstrap=0)
    found = details.by_temperature(summary, {"validation": validation, "test": test}, 15)
    for temperature, nll in zip(found["grid"], found["nll"]["test"], strict=True):
        probs = special.softmax(test.logits[0] / temperature, axis=-1)
        assert nll == pytest.approx(metrics.log_loss(test.labels, probs), abs=1e-4)
    least = np.argmin(found["nll"]["validation"])
    assert found["grid"][least] == pytest.approx(summary["temperature"], abs=1e-4)
    assert found["ace"]["test"][least] == pytest.approx(summary["test_scaled"]["ace"], abs=1e-5)


def test_a_severity_is_the_mean_over_corruptions_after_the_clean_images():
    each = {"fog": np.linspace(0.8, 0.4, 5), "snow": np.linspace(0.6, 0.2, 5)}
    shift = {"corruptions": {name: {"accuracy": v, "ece": 1 - v} for name, v in each.items()}}
    given = {"test": {"accuracy": 0.9, "ece": 0.1}, "shift": shift}
    found = details.of_run(given, outcomes_of(predictions(0)), 15)["severity"]
    assert found["accuracy"] == pytest.approx([0.9, 0.7, 0.6, 0.5, 0.4, 0.3])
    assert found["ece"] == pytest.approx([0.1, 0.3, 0.4, 0.5, 0.6, 0.7])


def test_bars_stand_in_their_groups_and_the_lowest_of_each_is_hatched():
    groups = {
        "wrn": {"a": figures.Bar(3, 0.1), "b": figures.Bar(1, 0.2)},
        "vgg": {"b": figures.Bar(5, 0.1), "a": figures.Bar(2, 0.1)},
    }
    (axes,) = figures.grouped_bars(groups, "ACE", "", False, False).axes
    names = [tick.get_text() for tick in axes.get_xticklabels()]
    bars = [(names[round(b.get_center()[0])], b.get_height(), b.get_hatch()) for b in axes.patches]
    assert [(name, height, bool(hatch)) for name, height, hatch in bars] == [
        ("wrn", 3, False),
        ("wrn", 1, True),
        ("vgg", 2, True),
        ("vgg", 5, False),
    ]
    colours = [bar.get_facecolor() for bar in axes.patches]
    assert colours[:2] == colours[2:] and colours[0] != colours[1]


@pytest.mark.slow
def test_names_are_not_read_as_formulas():
    name = r"_$\frac{$"
    figure = figures.class_gaps({name: {name: [0.1, None]}}, [name, "猫"], name)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [name]
    saved = png_and_pdf(figure)
    assert saved["pdf"].startswith(b"%PDF") and b"/Type3" not in saved["pdf"]


@pytest.mark.slow
def test_rows_go_by_network_and_what_an_earlier_release_kept_is_named(monkeypatch):
    test = predictions(0, rows=60)
    new = Finished.of(summarise(test, test, bootstrap=0), test, 1.0, 15)
    old = dataclasses.replace(new, details={})
    rows = {"base": [new], "mixup": [old], "base+net=vgg+train.epochs=2": [new]}
    comparison = statistics.compare(rows, "base") | {"split": "test"}
    comparison["networks"] = dict(zip(rows, ["wrn", "wrn", "vgg"], strict=True))
    drawn = {}
    monkeypatch.setattr(charts, "png_and_pdf", lambda figure: {"png": b""})
    monkeypatch.setattr(
        charts, "_draw", lambda kind, found, *_: drawn.update({kind: found}) or figures.Figure()
    )
    found = {chart.name: chart for chart in comparison_page.charts_of(comparison)}
    assert {net: list(own) for net, own in drawn["ace"].items()} == {
        "wrn": ["base", "mixup"],
        "vgg": ["base+train.epochs=2"],
    }
    assert list(drawn["reliability"]["wrn"]) == ["base"] and "severity" not in found
    assert "lacks mixup, because an earlier release" in found["reliability"].note
    alone = charts.chart("x", "reliability", {"": {"mixup": charts.Row(comparison, "mixup")}})
    assert not alone.files and "left out" in alone.note
    assert r"Sparsification \%" in tables.as_latex(tables.results_table(comparison))


def test_the_headline_takes_each_rivals_largest_ratio():
    errors = {
        "wrn": {"base": 8, "mixup": 3, "omada": 2},
        "vgg": {"base": 3, "mixup": 6, "omada": 1},
    }
    table = tables.ratio_table(errors, "omada", {"base": 9.8, "mixup": 5.9})
    assert [row[1:] for row in table[1:]] == [
        ["2.00", "4.00", "1.50"],
        ["1.00", "3.00", "6.00"],
        ["", "4.00", "6.00"],
        ["", "9.8", "5.9"],
    ]
