"""`omada score`, from files to what it prints and writes."""

import json

import numpy as np
import pytest

from omada_jax import commands
from omada_jax.evaluation import score


@pytest.fixture
def omada(tmp_path, monkeypatch, capsys, simulate):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("test", "validation")):
        logits, labels = simulate(400, 3, sharpness=3, seed=seed)
        np.savez(name, logits=np.float32([logits, logits / 2]), labels=labels)
    np.savez("ood", logits=np.zeros((2, 30, 3)))

    def run(line):
        status = commands.main(["score", *line.split()])
        return status, *capsys.readouterr()

    return run


def test_json_is_what_the_function_returns(omada):
    status, out, _ = omada(
        "test.npz --validation validation.npz --ood ood.npz --bins 10 --bootstrap 5 --json"
    )
    with np.load("test.npz") as test, np.load("validation.npz") as validation:
        expected = score(
            test["labels"],
            logits=test["logits"],
            validation_labels=validation["labels"],
            validation_logits=validation["logits"],
            ood_logits=np.zeros((2, 30, 3)),
            bins=10,
            bootstrap=5,
        )
    assert (status, json.loads(out)) == (0, expected)
    assert {"n", "accuracy", "nll", "brier", "ece", "ace", "temperature"} <= set(expected)


def test_csv_gives_text_and_a_report(omada, tmp_path):
    rows = "".join(f"{n}.png,{'cat' if n % 2 else 'dog'},0.9,0.1\n" for n in range(100))
    (tmp_path / "p.csv").write_text("file,label,prob_cat,prob_dog\n" + rows)
    status, out, _ = omada("p.csv --report out/page.html --bootstrap 0")
    assert status == 0
    assert "Overconfident by 40.0 points" in out
    page = (tmp_path / "out/page.html").read_text("utf-8")
    assert "Overconfident by 40.0 points" in page and "2.png" in page


def test_validating_on_the_test_file_warns_without_spoiling_the_json(omada):
    _, out, err = omada("test.npz --validation test.npz --json --bootstrap 0")
    assert "is the test file" in json.loads(out)["warnings"][0]
    assert "is the test file" in err


def test_large_inputs_skip_the_intervals_and_say_so(omada, monkeypatch):
    monkeypatch.setattr("omada_jax.evaluation.summary.BOOTSTRAP_LIMIT", 100)
    _, out, err = omada("test.npz --json")
    assert json.loads(out)["intervals"] == {}
    assert "--bootstrap 200" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.npz", "missing.npz: There is no such file"),
        (".", "is a folder"),
        ("ood.npz", "no array named 'labels'"),
        ("test.npz --bins 0", "bins is 0"),
        ("test.npz --target-error 5", "0.05 for 5%"),
        ("test.npz --report test.npz", "would overwrite"),
        ("test.npz --report .", "is a folder"),
    ],
)
def test_mistakes_end_with_a_message(omada, line, message):
    status, out, err = omada(line)
    assert (status, out) == (1, "")
    assert message in err
