import numpy as np
import pytest
from scipy import special, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from omada_jax.config import load_config
from omada_jax.config.checks import check_config
from omada_jax.config.defaults import freeze
from omada_jax.data import ood_sets
from omada_jax.errors import UserError
from omada_jax.evaluation import ood_scores, ranking


def test_the_measures_of_a_case_worked_by_hand():
    """From the least familiar: unfamiliar, familiar, unfamiliar, familiar, familiar."""
    found = ood_scores.detection(np.array([2.0, 4, 5]), np.array([1.0, 3]))
    assert found == pytest.approx(
        {
            "auroc": 5 / 6,
            "aupr": 1 / 2 + (1 / 2 + 2 / 3) / 4,
            "aupr_in": 2 / 3 + (2 / 3 + 3 / 4) / 6,
            "fpr95": 1 / 3,
        }
    )


def test_fpr95_counts_test_images_where_the_released_figure_counts_unfamiliar_ones():
    rng = np.random.default_rng(0)
    familiar, unfamiliar = rng.normal(2, 1, 20_000), rng.normal(0, 2, 20_000)
    found, z = ood_scores.detection(familiar, unfamiliar), stats.norm.ppf(0.95)
    assert found["fpr95"] == pytest.approx(stats.norm.cdf(2 * z - 2), abs=0.01)
    assert ranking.fpr_at_95_tpr(familiar, unfamiliar) < found["fpr95"] - 0.4
    assert found["auroc"] == pytest.approx(stats.norm.cdf(2 / 5**0.5), abs=0.01)


def test_the_scores_of_logits(monkeypatch):
    monkeypatch.setattr(ood_scores, "_NUMBERS_AT_ONCE", 50)
    logits = np.random.default_rng(0).normal(0, 3, (3, 11, 4))
    probs, found = special.softmax(logits, -1), ood_scores.of_logits(logits)
    divergence = stats.entropy(probs, probs.mean(0, keepdims=True), axis=-1).mean(0)
    np.testing.assert_allclose(found["mutual_information"], -divergence)
    np.testing.assert_allclose(found["entropy"], -stats.entropy(probs.mean(0), axis=-1))
    np.testing.assert_allclose(found["energy"], np.log(np.exp(logits.mean(0)).sum(-1)))
    assert not ood_scores.of_logits(logits[:1])["mutual_information"].any()


@pytest.mark.parametrize("count", [8, 300])
def test_the_distances_are_scikit_learns_also_with_dead_units_and_few_images(count, monkeypatch):
    monkeypatch.setattr(ood_scores, "_NUMBERS_AT_ONCE", 700)
    rng, labels = np.random.default_rng(0), np.arange(count) % 3 * 2
    known = rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)) + labels[:, None]
    known[:, 0], new = 0, rng.normal(size=(9, 12))
    found = ood_scores.TrainingFeatures(known, labels).scores(new)

    means = {label: known[labels == label].mean(0) for label in set(labels)}
    fitted = EmpiricalCovariance().fit(known - [means[label] for label in labels])
    nearest = np.min([fitted.mahalanobis(new - mean) for mean in means.values()], axis=0)
    np.testing.assert_allclose(found["mahalanobis"], -nearest, rtol=1e-6)
    neighbours = NearestNeighbors(n_neighbors=min(50, count)).fit(normalize(known))
    np.testing.assert_allclose(
        found["knn"], -(neighbours.kneighbors(normalize(new))[0][:, -1] ** 2)
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("birds.npz", "is not NAME=SOURCE"),
        ("a.b=x", "is not NAME=SOURCE"),
        ("../a=x", "is not NAME=SOURCE"),
        ("a=", "is not NAME=SOURCE"),
        ("a=x,a=y", "two sets named 'a'"),
        ("usual", "name the sets yourself"),
    ],
)
def test_a_malformed_list_is_refused_with_the_config(value, message):
    with pytest.raises(UserError, match=message):
        check_config(load_config("digits", {"data.ood_sets": value}))


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "mnist", "svhn"])
def test_each_of_the_papers_configs_has_usual_sets_other_than_its_own(name):
    assert not load_config(name).data.ood_sets
    config = freeze(load_config(name, {"data.ood_sets": "usual, far_mine=my=images"})).data
    sources = ood_sets.sources(config)
    assert len(sources) > 3 and sources["far_mine"] == "my=images"
    assert config.source not in sources.values()
