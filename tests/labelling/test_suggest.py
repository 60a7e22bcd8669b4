"""`omada suggest` in a script's loop, and the run that its labels give."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from omada_jax import commands
from omada_jax.runs.run import Run
from tests.labelling.conftest import TINY, rows_of, truth

pytestmark = pytest.mark.slow


def test_from_a_bare_folder_to_a_run_that_random_labels_alone_calibrate(
    unsorted, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_text("file,label,origin\n")
    suggest = ["suggest", str(unsorted), "--labels=labels.csv", "--count=30", *TINY]
    for number in range(3):
        assert commands.main([*suggest, "--out=to/next.csv"]) == 0
        rows = rows_of("to/next.csv")
        assert [row["origin"] for row in rows] == ["chosen"] * 24 + ["random"] * 6
        assert [bool(row["suggested"]) for row in rows] == [number > 0] * 24 + [False] * 6
        lines = [f"{r['file']},{truth(r['file'])},{r['suggested']},{r['origin']}\n" for r in rows]
        Path("to/next.csv").write_text("file,label,suggested,origin\n" + "".join(lines))
        assert commands.main([*suggest, "--out=to/next.csv"]) == 1  # Those labels would be lost.
        with open("labels.csv", "a") as file:
            file.writelines(lines)
    assert len({row["file"] for row in rows_of("labels.csv")}) == 90
    assert "Your target of 5% needs" in capsys.readouterr().err

    assert commands.main([*suggest, "--out=tasks.json"]) == 0
    tasks = json.loads(Path("tasks.json").read_text())
    assert all(("predictions" in task) == (task["data"]["origin"] == "chosen") for task in tasks)

    train = ["train", "labels.csv", str(unsorted), "--workdir=run", *TINY]
    assert commands.main(train) == 0
    assert "60 unlabelled images" in capsys.readouterr().out
    os.chdir("to")
    run = Run("../run")
    held_out, test = run.metrics["held_out"], run.dataset().test
    assert (held_out["n"], held_out["chosen"], len(test)) == (16, 72, 2)
    assert run.predictions("validation").rows == 16 and run.metrics["temperature"] == 1
    logits = run.classifier().logits(test.images[:])
    np.testing.assert_allclose(logits, run.predictions().logits, atol=1e-3)


def test_chosen_labels_alone_train_but_promise_nothing(unsorted, tmp_path):
    rows = (f"{path},{truth(path)},chosen\n" for path in sorted(unsorted.iterdir()))
    (table := tmp_path / "labels.csv").write_text("file,label,origin\n" + "".join(rows))
    flags = [f"--workdir={tmp_path / 'run'}", "--config.decision.target_error=0.3", *TINY]
    assert commands.main(["train", str(table), *flags]) == 0
    run = Run(tmp_path / "run")
    assert not any(promise.made for promise in run.classifier().decision.promises)
    assert "drawn at random" in run.metrics["warnings"][0]
