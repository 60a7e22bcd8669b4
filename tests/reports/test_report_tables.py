"""CSV output: right figures, and no cell that a spreadsheet would run."""

import csv
import io

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk

from omada_jax.evaluation import Predictions
from omada_jax.reports.tables import classes_csv, csv_text


def parsed(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =1", "＝1"])
def test_formulas_become_text_in_header_and_body(text):
    assert parsed(csv_text([[text], [text]])) == [[f"'{text}"]] * 2


def test_numbers_stay_numbers():
    row = [-1, -0.5, np.float32(-0.25), np.float64(-1e-9), np.int64(-3), "-0.125", None]
    assert csv_text([row]) == "-1,-0.5,-0.25,-1e-09,-3,-0.125,\n"


def test_ordinary_text_comes_back_unchanged():
    rng = np.random.default_rng(0)
    rows = [
        ["a" + "".join(rng.choice(list(',;"\n\r =é猫'), 5)) for _ in range(3)] for _ in range(50)
    ]
    assert parsed(csv_text(rows)) == rows


def test_class_figures_match_scikit_learn():
    rng = np.random.default_rng(0)
    test = Predictions(rng.normal(size=(200, 4)), rng.integers(3, size=200))
    predicted, names = test.logits[0].argmax(-1), ["a", "b", "c", "=absent"]
    *rows, absent = csv.DictReader(io.StringIO(classes_csv(test, names)))
    precision, recall, _, count = sk.precision_recall_fscore_support(
        test.labels, predicted, labels=[0, 1, 2]
    )
    confusion = sk.confusion_matrix(test.labels, predicted) * (1 - np.eye(4))
    for label, row in enumerate(rows):
        confidence = test.pooled().max(-1)[test.labels == label].mean()
        assert [float(row[key]) for key in ("n", "accuracy", "precision", "gap")] == approx(
            [count[label], recall[label], precision[label], recall[label] - confidence]
        )
        assert row["confused_with"].lstrip("'") == names[confusion[label].argmax()]
    assert (absent["class"], absent["n"], absent["accuracy"]) == ("'=absent", "0", "")
