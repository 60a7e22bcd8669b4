"""Spot checks, and the sequential test of their verdicts."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import Monitor, UserError
from omada_jax.commands import main

NAMES = ["cat", "dog", "=eel"]


@pytest.mark.parametrize(("target", "risk", "checks"), [(0.05, 0.1, 2000), (0.3, 0.2, 1500)])
def test_false_alarms_stay_within_the_risk_and_use_most_of_it(target, risk, checks):
    verdicts = np.random.default_rng(0).random((300, checks)) < target
    alarms = np.mean([Monitor(target, risk).update(own).broken for own in verdicts])
    assert risk / 2 < alarms < 1.15 * risk


def test_a_rise_is_found_soon_however_good_the_past_was():
    rises = np.random.default_rng(0).random((200, 150)) < 0.15
    before = np.zeros(500, bool)
    assert Monitor(0.05).update(before).status == "holds"
    assert np.mean([Monitor(0.05).update(before).update(own).broken for own in rises]) > 0.88


def test_one_verdict_at_a_time_equals_all_at_once_and_the_alarm_stays():
    verdicts, single = [False] * 20 + [True] * 10 + [False] * 500, Monitor(0.05)
    assert single.update([]).status == "undecided"
    for wrong in verdicts:
        single.update(wrong)
    assert single.evidence == Monitor(0.05).update(verdicts).evidence
    assert single.broken and 20 < single.broken_at <= 30
    with pytest.raises(UserError, match="True for each"):
        single.update([0.5])


@pytest.fixture
def table(draw, tmp_path, monkeypatch):
    """Writes the checked table again, with a verdict from `verdict(row, number)`."""
    monkeypatch.chdir(tmp_path)
    logits, labels, _ = draw(2000)
    omada_jax.calibrate(labels, logits=logits, class_names=NAMES).save("decision.json")
    np.savez("new.npz", logits=logits, class_names=NAMES)
    assert main(["decide", "decision.json", "new.npz", "--spot-check=0.3", "--out=a.csv"]) == 0
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))

    def write(verdict, top="", **style):
        with open("a.csv", "w", newline="") as file:
            file.write(top)
            writer = csv.DictWriter(file, rows[0], **style)
            writer.writeheader()
            writer.writerows(row | {"truth": verdict(row, n)} for n, row in enumerate(rows))
        return rows

    return write


def monitored(capsys, *flags, status=0):
    capsys.readouterr()
    assert main(["monitor", "decision.json", "a.csv", "--json", *flags]) == status
    out, err = capsys.readouterr()
    return json.loads(out) if out else err


def test_only_the_drawn_rows_count_and_each_counts_once(table, capsys):
    actions = [row["action"] for row in table(lambda row, _: "")]
    checks = actions.count("check")
    assert 0.24 < checks / (checks + actions.count("accept")) < 0.36
    assert monitored(capsys, "--strict", status=4)["waiting"] == checks

    table(
        lambda row, _: row["label"].upper() if row["action"] == "check" else "wrong",
        "Week 1\n\n",
        delimiter=";",
    )
    assert main(["monitor", "decision.json", "a.csv", "a.csv"]) == 0
    out, err = capsys.readouterr()
    assert "promise holds" in out and f"0 of {checks}" in out and "not drawn at random" in err


def test_a_broken_promise_gives_a_status_and_a_chart(table, capsys):
    table(lambda _, number: "right" if number < 1000 else "cat")
    found = monitored(capsys, "--chart=chart.png", status=3)
    assert found["broken"] and int(found["promises"][0]["broken_by"].split()[1]) >= 1000
    assert Image.open("chart.png").width > 1000


def test_a_verdict_that_is_no_class_is_named(table, capsys):
    table(lambda *_: "dogg")
    assert "Did you mean 'dog'" in monitored(capsys, status=1)
