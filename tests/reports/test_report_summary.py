"""What a manager reads first: readiness, the workload, the confusion matrix and the mistakes."""

import dataclasses
import re

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import omada_jax
from omada_jax.data import Dataset, Preprocessing, Split
from omada_jax.decision.judging import judge
from omada_jax.evaluation import Predictions, summarise
from omada_jax.evaluation.held_out import HeldOut, LabelOrigin
from omada_jax.reports import ReportInputs, examples, render_report
from omada_jax.reports.page import is_report
from omada_jax.reports.titles import title_of
from omada_jax.reports.verdict.model_findings import verdict
from omada_jax.reports.verdict.readiness import pledges, readiness, workload
from omada_jax.runs.report_examples import held_out_examples


def predictions(rows, signal=3.0, classes=3, seed=0):
    """Calibrated, and more accurate with more signal."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    scores = rng.normal(size=(rows, classes)) + signal * np.eye(classes)[labels]
    return Predictions(signal * scores, labels)


def inputs_of(test, validation=None, **more):
    return ReportInputs("", summarise(test, validation, bootstrap=0), test, validation, **more)


def mislabelled(given, every):
    labels = given.labels.copy()
    labels[::every] = (labels[::every] + 1) % given.classes
    return Predictions(given.logits, labels)


HELD_OUT = predictions(600, seed=1)


@pytest.mark.parametrize(
    ("test", "validation", "headline", "words"),
    [
        (predictions(400), HELD_OUT, "Ready to use", "promise held"),
        (predictions(40), HELD_OUT, "Ready, with care", "With 40 test examples"),
        (predictions(400), None, "Ready, with care", "no others were left"),
        (mislabelled(predictions(400), 5), HELD_OUT, "Not ready", "was broken"),
        (mislabelled(predictions(400), 1), HELD_OUT, "Not ready", "no better than"),
        (predictions(400), predictions(20, 6.0), "Not ready", "has 20 held-out labels"),
        (predictions(400, 0.5), predictions(900, 0.5, seed=1), "Not ready", "more accurate"),
        (predictions(400, 6.0), HELD_OUT, "Not ready", "are unlike"),
    ],
)
def test_readiness_says_what_stands_in_the_way(test, validation, headline, words):
    inputs = inputs_of(test, validation)
    found = readiness(inputs, verdict(inputs))
    assert found.headline == headline
    assert words in " ".join([found.reason, *found.cautions])


def test_the_workload_and_the_mistakes_follow_the_decision():
    test, held_out = predictions(500, 2.0), predictions(900, 2.0, seed=1)
    decision = omada_jax.calibrate(held_out.labels, logits=held_out.logits, class_error=0.08)
    answers = decision.apply(logits=test.logits)
    metrics = summarise(test, bootstrap=0) | {"decision": judge(decision, answers, test.labels)}
    inputs = ReportInputs("", metrics, test, test_answers=answers)
    wrong = answers.labels != test.labels
    unchecked, shares = (wrong & answers.accepted).sum(), workload(inputs)
    assert 0 < unchecked < wrong.sum()
    assert 500 * np.array(shares[1:]) == pytest.approx(
        [(~wrong & answers.accepted).sum(), unchecked, (~answers.accepted).sum(), 0]
    )
    shown = examples.worst_mistakes([inputs.examples], "abc", 500)
    assert [each.action == "accept" for each in shown] == list(np.arange(len(shown)) < unchecked)
    said = " ".join(pledge.claim for pledge in pledges(inputs))
    assert all(f"'{name}'" in said for name in "012")


@pytest.mark.parametrize("classes", [2, 16, 81, 1000])
def test_a_matrix_of_any_size_loses_no_row(classes):
    test, names = predictions(1500, 2.5, classes), list(map(str, range(classes)))
    whole = confusion_matrix(test.labels, test.answers, labels=range(classes))
    counts = examples.confusion_counts([ReportInputs("", {"decision": {}}, test).examples])
    matrix = examples.matrix(counts, names, 15)
    named = [int(name) for name in matrix.names if name.isdigit()]
    size = len(named)
    assert (size, matrix.is_part) == ((15, True) if classes > 16 else (classes, False))
    np.testing.assert_array_equal(matrix.counts[:size, :size], whole[np.ix_(named, named)])
    np.testing.assert_array_equal(matrix.counts[:size].sum(axis=1), whole[named].sum(axis=1))
    assert (matrix.counts.sum(), matrix.right.sum()) == (1500, whole.trace())
    first = examples.commonest_confusions(counts, names, 1)[0]
    assert first.rows == (whole - np.diag(whole.diagonal())).max()
    assert {first.truth, first.answer} <= set(matrix.names)


def test_typical_held_out_images_join_a_small_test_set(tmp_path):
    labels = np.arange(6) % 2
    images = np.arange(6, dtype=np.uint8).repeat(4).reshape(6, 2, 2, 1)
    train, validation = (
        Split(images[rows], labels[rows], [f"{row}.png" for row in rows])
        for rows in ([0, 1, 2, 3], [4, 5])
    )
    dataset = Dataset("", train, validation, validation, ("0", "1"), Preprocessing(2, 2, 1))
    logits = np.arange(1, 7)[:, None] * [1.0, 0]  # The odd rows are wrong.
    held_out = HeldOut.of(logits, [train, validation], cross_fitted=True)
    held_out.origins[3] = LabelOrigin.CHOSEN
    shown = held_out_examples(held_out, dataset, omada_jax.calibrate(labels, logits=logits))
    mistakes = examples.worst_mistakes([shown], "ab", 9)
    assert [(each.name, each.image.max()) for each in mistakes] == [("5.png", 5), ("1.png", 1)]

    test = Predictions([[2.0, 0], [0, 2.0]], [0, 1])
    page = render_report(inputs := dataclasses.replace(inputs_of(test), held_out=shown))
    assert "wrong on 2 of the 2 test examples and 5 held-out ones" in page
    assert re.findall('class="figure">(.*?)<', page)[1] == "71%"  # Five of all seven.
    assert workload(inputs).rows == 7 and "right 71% of" in verdict(inputs)[0].answer
    cells = re.findall(r"<td[^>]*>(.*?)</td>", page[page.index('<table class="matrix') :])
    assert cells[:6] == ["4", "", "100%", "2", "1", "33%"]
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    assert is_report(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("names", "title"),
    [
        (["sound", "cracked"], "v2: sound or cracked"),
        (list("0123456789"), "v2: 10 classes"),
        (["x" * 70, "y"], "v2: 2 classes"),
        (
            [f"product {n}" for n in range(81)],
            "v2: product 0, product 1, product 2 and 78 more classes",
        ),
    ],
)
def test_the_title_says_what_the_model_tells_apart(names, title):
    assert title_of("v2", names) == title
