import json
import shutil

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import omada_jax
from omada_jax.classifier.step import Step
from omada_jax.commands import main
from omada_jax.errors import UserError
from omada_jax.evaluation import ood_scores
from tests.support import TINY, photo_config, tiny_config, write_photos

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).integers(256, size=(30, 8, 8, 1), dtype=np.uint8)


@pytest.fixture
def sets(tmp_path):
    np.savez(tmp_path / "noise.npz", images=NOISE)
    np.savez(tmp_path / "dark.npz", images=np.tile(NOISE[:20] // 4, (1, 2, 2, 3)))
    return f"far_noise={tmp_path / 'noise.npz'},far_dark={tmp_path / 'dark.npz'}"


def trains_again(*_):
    raise AssertionError("It trains again.")


def assert_scores_are_the_classifiers(run, name, images):
    classifier, dataset = run.classifier(), run.dataset()
    known = ood_scores.TrainingFeatures(
        classifier.embed(dataset.train.images), dataset.train.labels
    )
    logits = [classifier.logits(each).mean(0) for each in (dataset.test.images, images)]
    distances = [known.scores(classifier.embed(each)) for each in (dataset.test.images, images)]
    expected = {score: [each[score] for each in distances] for score in ("mahalanobis", "knn")}
    expected["max_logit"] = [each.max(-1) for each in logits]
    expected["energy"] = [special.logsumexp(each, -1) for each in logits]
    is_familiar = np.arange(len(dataset.test) + len(images)) < len(dataset.test)
    for score, values in expected.items():
        area = roc_auc_score(is_familiar, np.concatenate(values))
        assert run.metrics["ood_sets"][name][score]["auroc"] == pytest.approx(area, abs=0.01)


def test_sets_are_added_to_a_finished_run_without_training(tmp_path, sets, monkeypatch):
    def train(**settings):
        config = tiny_config("base", data__ood_source=tmp_path / "noise.npz", **settings)
        return omada_jax.train(config, tmp_path / "run")

    before = train().metrics
    monkeypatch.setattr(Step, "train_step", trains_again)
    with pytest.raises(UserError, match=r"set 'gone' of data.ood_sets .* does not exist"):
        train(data__ood_sets=f"gone={tmp_path / 'gone'}")
    found = (run := train(data__ood_sets=sets)).metrics["ood_sets"]

    assert "ood_sets" not in before and run.metrics["ood"] == before["ood"]
    assert [tuple(scores) for scores in found.values()] == [ood_scores.SCORES] * 2
    assert found["far_noise"]["msp"]["auroc"] == pytest.approx(before["ood"]["auroc"])
    assert found["far_noise"]["mutual_information"]["auroc"] == 0.5
    assert_scores_are_the_classifiers(run, "far_noise", NOISE)

    np.savez(tmp_path / "dark.npz", images=NOISE)
    assert train(data__ood_sets=sets).metrics["ood_sets"]["far_dark"] == found["far_noise"]


@pytest.mark.extended
def test_a_comparison_gains_the_sets_and_keeps_their_figures(tmp_path, sets, monkeypatch):
    def compare(*flags):
        flags += ("--methods=base,base+ensemble=deep", "--seeds=1", f"--keep={tmp_path / 'kept'}")
        assert main(["compare", f"--config={TINY}", f"--workdir={tmp_path / 'all'}", *flags]) == 0
        return json.loads((tmp_path / "all/comparison.json").read_text())["methods"]

    compare()
    monkeypatch.setattr(Step, "train_step", trains_again)
    row = compare(f"--config.data.ood_sets={sets}")["base+ensemble=deep"]
    each = [row[f"ood_sets.far{name}.knn.aupr"]["mean"] for name in ("", "_noise", "_dark")]
    assert each[0] == pytest.approx(np.mean(each[1:])) and each[1] != each[2]
    assert row["ood_sets.far_noise.mutual_information.auroc"]["mean"] != 0.5
    text = (tmp_path / "all/comparison.md").read_text()
    assert "| AUROC far |" in text and "| far_dark | mahalanobis | base |" in text
    assert "mutual_information" in (tmp_path / "all/comparison.html").read_text()

    shutil.rmtree(tmp_path / "all")
    (tmp_path / "dark.npz").rename(tmp_path / "moved.npz")
    moved = sets.replace("dark.npz", "moved.npz")
    assert compare(f"--config.data.ood_sets={moved}")["base+ensemble=deep"] == row


@pytest.mark.parametrize(
    "choices",
    ["", *(pytest.param(c, marks=pytest.mark.extended) for c in ("base", "base,tune_blocks=1"))],
)
def test_with_a_backbone(tmp_path, choices):
    photos = write_photos(tmp_path / "photos")
    grey = np.random.default_rng(0).integers(100, 200, size=(12, 56, 56, 3), dtype=np.uint8)
    np.savez(tmp_path / "grey.npz", images=grey)
    config = photo_config(choices, photos, data__ood_sets=f"grey={tmp_path / 'grey.npz'}")
    assert_scores_are_the_classifiers(omada_jax.train(config, tmp_path / "run"), "grey", grey)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("choices", "has_members"),
    [
        ("mimo", True),
        ("swag", True),
        ("sngp", False),
        ("laplace", False),
        ("base,ensemble=batch", True),
        ("base,ensemble=dropout", True),
    ],
)
def test_every_kind_of_model_gets_the_scores(tmp_path, sets, choices, has_members):
    run = omada_jax.train(tiny_config(choices, data__ood_sets=sets), tmp_path / "run")
    assert_scores_are_the_classifiers(run, "far_noise", NOISE)
    found = run.metrics["ood_sets"]["far_noise"]
    assert (found["mutual_information"]["auroc"] != 0.5) == has_members
    assert run.classifier().embed(NOISE).shape == (len(NOISE), 16)
