"""Planted faults are found, and one more flag trains without them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax.classifier import kernel
from omada_jax.commands import main
from tests.support import photo_config, tiny_config, write_photos

pytestmark = pytest.mark.slow


def test_planted_faults_are_listed_and_corrected(tmp_path, capsys):
    photos = tmp_path / "photos"
    write_photos(photos / "train", 30), write_photos(photos / "test", 5, seed=1)
    (photos / "train/red/0.png").rename(photos / "train/blue/=<b>.png")
    shutil.copy(photos / "train/green/1.png", photos / "test/green/again.png")
    Image.fromarray(np.tri(40, dtype=bool)).save(photos / "train/red/stray.png")
    before = {path: path.read_bytes() for path in photos.rglob("*.png")}
    run = omada_jax.train(photo_config(source=photos), tmp_path / "run")

    assert main(["audit", str(run.workdir), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    first = found["label_suspects"][0]
    assert [first[key] for key in ("file", "given", "suggested")] == [
        "train/blue/=<b>.png",
        "blue",
        "red",
    ]
    assert len(found["label_suspects"]) >= len(before) / 10
    assert found["near_copies"] == [["train/green/1.png", "test/green/again.png"]]
    assert found["outliers"][0]["file"] == "train/red/stray.png"
    page = (run.workdir / "audit.html").read_text()
    assert "=&lt;b&gt;.png" in page and page.count("<img") > 10

    table = tmp_path / "run/audit.csv"
    assert b"relabel" not in table.read_bytes()
    table.write_bytes(table.read_bytes().replace(b",keep,", b",relabel,", 1))
    config = photo_config(source=photos, data__corrections=table)
    again = omada_jax.train(config, tmp_path / "again")
    assert "test_without_copies" in run.metrics and "test_without_copies" not in again.metrics
    dataset = again.dataset()
    labels = {
        n: c
        for s in (dataset.train, dataset.validation)
        for n, c in zip(s.names, s.labels, strict=True)
    }
    assert dataset.class_names[labels[first["file"]]] == "red"
    assert (
        again.metrics["held_out"]["relabelled"] == 1 and again.metrics["held_out"]["accuracy"] < 1
    )

    table.write_bytes(edited := table.read_bytes().replace(b"exclude", b"keep"))
    assert main(["audit", str(run.workdir)]) == 0
    assert table.read_bytes() == edited and table.with_name("audit-2.csv").exists()
    assert {path: path.read_bytes() for path in photos.rglob("*.png")} == before


def test_a_network_from_nothing_is_audited_by_networks_that_never_saw_the_image(tmp_path):
    digits = omada_jax.load_data("digits", train_examples=600)
    labels, changed = digits.train.labels.copy(), np.arange(0, 600, 20)
    labels[changed] = (labels[changed] + 3) % 10
    np.savez(
        tmp_path / "d.npz",
        x_train=digits.train.images,
        y_train=labels,
        x_test=digits.test.images,
        y_test=digits.test.labels,
    )
    settings = {"data.source": tmp_path / "d.npz", "train.epochs": 8, "evaluation.bootstrap": 0}
    run = omada_jax.train(omada_jax.load_config("digits:base", settings), tmp_path / "run")
    suspects = {each["file"] for each in omada_jax.audit_run(run).label_suspects[:30]}
    assert len(suspects & {f"train[{row}]" for row in changed}) >= 18  # Chance gives 1.


@pytest.mark.parametrize("method", ["recommended", "base"])
def test_soft_labels_train_a_model_that_is_as_unsure_as_they_are(tmp_path, method):
    photos = write_photos(tmp_path / "photos")
    rows = [
        f"{path},{path.stem},"
        + ",".join(
            "0.6" if name == path.parent.name else "0.2" for name in ("red", "green", "blue")
        )
        for path in sorted(photos.rglob("*.png"))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["path,who,p_red,p_green,p_blue", *rows]))
    config = photo_config(method, tmp_path / "t.csv", train__epochs=8, data__group_column="who")
    metrics = omada_jax.train(config, tmp_path / "run").metrics
    assert metrics["test"]["accuracy"] == pytest.approx(0.6)
    assert [metrics[key]["confidence"] for key in ("test", "test_scaled")] == pytest.approx(
        [0.6] * 2, abs=0.1
    )


def test_a_group_cannot_vouch_for_its_own_labels():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    x = (rng.normal(size=(60, 32))[groups] + 0.1 * rng.normal(size=(300, 32))).astype(np.float32)
    labels, units = (
        rng.integers(2, size=60)[groups],
        [(x / np.linalg.norm(x, axis=1)[:, None]).__getitem__],
    )
    alone, together = (
        kernel.fit(units, labels, np.arange(300), 2, 300, together=each) for each in (None, groups)
    )
    assert (together.held_out.argmax(axis=1) == labels).mean() < 0.7
    assert (alone.held_out.argmax(axis=1) == labels).mean() == 1


def test_divergence_is_named_and_damaged_results_are_made_again(tmp_path):
    config = tiny_config("base", train__learning_rate=30)
    metrics = omada_jax.train(config, tmp_path).metrics
    assert "diverged" in metrics["warnings"][0]
    for name in ("metrics.json", "predictions/test.npz", "familiarity.npz"):
        whole = Path(tmp_path, name).read_bytes()
        Path(tmp_path, name).write_bytes(whole[:100])
        assert omada_jax.train(config, tmp_path).metrics == metrics
        assert Path(tmp_path, name).stat().st_size == len(whole)
