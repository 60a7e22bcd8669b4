import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import omada_jax
from omada_jax import UserError
from omada_jax.commands import main
from omada_jax.decision.costs import cost_table

NAMES = ["cat", "dog", "=eel"]


@pytest.fixture
def here(draw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels, _ = draw(900)
    np.savez("held.npz", logits=2 * logits[:600], labels=labels[:600], class_names=NAMES)
    rows = [f"{n}.png,{c},{b},{a}" for n, (a, b, c) in enumerate((2 * logits[600:]).tolist())]
    Path("new.csv").write_text("\n".join(["file,logit_=eel,logit_dog,logit_cat", *rows]))
    assert main(["calibrate", "held.npz", "--out", "d.json", "--target-error=0.1"]) == 0
    return 2 * logits, labels


def test_the_commands_do_what_python_does(here, capsys):
    flags = ["--target-error=0.1", "--coverage=0.9", "--max-miss=dog=0.1", "--json"]
    capsys.readouterr()
    assert main(["calibrate", "held.npz", "--out", "d.json", *flags]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(Path("d.json").read_text())
    assert main(["decide", "d.json", "new.csv"]) == 0
    output, (logits, labels) = capsys.readouterr(), here
    rows = list(csv.DictReader(io.StringIO(output.out)))
    expected = omada_jax.calibrate(
        labels[:600], logits=logits[:600], target_error=0.1, coverage=0.9, max_miss={1: 0.1}
    ).apply(logits=logits[600:])
    assert [row["action"] for row in rows] == list(expected.actions) and "shift" not in output.err
    assert [row["label"] for row in rows] == [["cat", "dog", "'=eel"][n] for n in expected.labels]
    assert [[name in row["set"] for name in NAMES] for row in rows] == expected.sets.tolist()
    np.testing.assert_allclose(
        [float(r["prob_cat"]) for r in rows], expected.probabilities[:, 0], 1e-6
    )


def test_a_shifted_batch_is_warned_of(here, capsys):
    np.savez("dim.npz", logits=here[0] / 5)
    assert main(["decide", "d.json", "dim.npz", "--out", "a.csv"]) == 0
    assert "shift" in capsys.readouterr().err


def test_an_output_is_replaced_only_while_nobody_has_edited_it(here):
    command = ["decide", "d.json", "new.csv", "--out", "a.csv"]
    assert main(command) == main(command) == 0
    edited = Path("a.csv").read_text().replace(".png,cat,", ".png,dog,", 1)
    Path("a.csv").write_text(edited)
    assert main(command) == 1 and Path("a.csv").read_text() == edited
    assert main([*command, "--force"]) == 0 and Path("a.csv").read_text() != edited


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decide d.json two.npz", "for 2 classes, and the decision is for 3"),
        ("decide d.json other.npz", "(cat, dog, fox)"),
        ("decide new.csv held.npz", "is no decision"),
        ("decide cut.json held.npz", "set_from does not hold"),
        ("decide d.json new.csv --out new.csv --force", "is an input"),
        ("calibrate held.npz --out new.csv", "--force"),
        ("calibrate new.csv", "No column holds the true class"),
        ("calibrate held.npz --risk 1", "between 0 and 1"),
        ("calibrate held.npz --costs nowhere.csv", "no such file"),
        ("calibrate .", "add --data"),
    ],
)
def test_mistakes_are_explained(here, capsys, command, message):
    np.savez("two.npz", logits=np.eye(2))
    np.savez("other.npz", logits=np.eye(3), class_names=["cat", "dog", "fox"])
    Path("cut.json").write_text(
        json.dumps(json.loads(Path("d.json").read_text()) | {"set_from": [1]})
    )
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_deciding_loads_no_jax(here):
    script = "import sys, omada_jax.commands as c; assert not c.main() and 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "decide", "d.json", "new.csv"], check=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bare.csv", "0,1.5\n20,0\n"),
        ("spaces.txt", "0 1.5\n20  0"),
        ("named.csv", "true\\answer,ok,bad\nok,0,1.5\nbad,20,0"),
        ("turned.csv", "Costs 2026;;\n\n;BAD;Ok\nbad;0;20\n;;\nok;1,5;0\n"),
        ("header.csv", "bad,ok\n0,20\n1.5,0"),
        ("beside.csv", "bad,0,20\nok,1.5,0"),
        ("r.tsv", "ok\tbad\nok\t0\t1.5\nbad\t20\t0"),
        ("pandas.csv", ",0,1\n0,0,1.5\n1,20,0"),
        ("list.json", "[[0, 1.5], [20, 0]]"),
        ("named.json", '{"bad": {"ok": 20}, "ok": {"bad": 1.5}}'),
    ],
)
def test_a_cost_table_is_read_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert cost_table(tmp_path / name, ["ok", "bad"]).tolist() == [[0, 1.5], [20, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n1,0\n1,1", "shape is 3×2"),
        ("0,1,1\n1,0,1\n1,1,0", "shape is 3×3"),
        (",ok,cat\nok,0,1\nbad,1,0", "Unknown class 'cat'"),
        (",ok,bad\nok,0,1\nok,1,0", "twice"),
        (",ok,bad\nok,0,high\nbad,1,0", "'high' in place of a cost"),
        ('0,"1,000"\n1,0', "thousands or decimals"),
        ("0,nan\n1,0", "finite"),
        ("", "empty"),
    ],
)
def test_a_cost_table_that_is_unclear_is_refused(tmp_path, text, message):
    (tmp_path / "costs.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        cost_table(tmp_path / "costs.csv", ["ok", "bad"])
