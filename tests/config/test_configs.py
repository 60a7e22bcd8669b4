import re
from pathlib import Path

import pytest

from omada_jax.commands import main
from omada_jax.comparison.study import Study
from omada_jax.config import default_config, load_config
from omada_jax.config.checks import check_config
from omada_jax.config.loading import bundled_configs, flatten
from omada_jax.errors import UserError
from omada_jax.methods import METHODS, Ingredients, build_augmentations
from omada_jax.networks import NETWORKS
from omada_jax.runs.plan import make_plan
from omada_jax.runtime import devices
from omada_jax.storage import files
from tests.support import random_set


@pytest.mark.parametrize("name", bundled_configs())
def test_every_method_and_network_makes_a_valid_config(name):
    assert load_config(name).method == ("recommended" if name == "photos" else "omada")
    networks = [] if name == "photos" else NETWORKS
    on_pixels_only = ("swag", "laplace", "sngp", "mimo") if name == "photos" else ()
    methods = [method for method in METHODS if method not in on_pixels_only]
    for choices in [*methods, *(f"camixup,ensemble=batch,net={net}" for net in networks)]:
        check_config(load_config(f"{name}:{choices}"))


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ("omada,net=densenet", (1e-4, 300, [150, 255], 64, 0.1, False)),
        ("omada,net=wrn", (5e-4, 200, [60, 120, 160], 128, 0.1, False)),
        ("mixup,net=vgg", (1e-4, 160, [80, 120], 128, 0.1, False)),
        ("std_aug,net=resnext", (5e-4, 300, [150, 255], 128, 0.1, True)),
        ("camixup,ensemble=deep", (4e-4, 200, [60, 120, 160], 128, 0.2, True)),
        ("mixup,ensemble=batch,recipe=camixup", (6e-4, 250, [100, 200, 225], 128, 0.2, True)),
    ],
)
def test_the_sources_recipes(choices, expected):
    config = load_config(f"cifar100:{choices}")
    train = config.train
    drops = [round(fraction * train.epochs) for fraction in train.milestones]
    found = train.weight_decay, train.epochs, drops, train.batch_size, train.decay
    assert (*found, config.augment.standard) == expected


def test_a_run_that_began_with_a_former_default_keeps_it(tmp_path):
    spec, small = (
        "cifar10:omada,recipe=camixup,ensemble=dropout,net=small",
        {"data.source": "digits"},
    )
    former = {"augment.pad": 4, "train.weight_decay": 6e-4, "train.learning_rate": 0.1}
    former |= {"attack.samples_per_path": 4, "attack.paths_per_image": 1}
    former |= {"attack.boundary_fraction": 0.5, "generator.projection": False}
    began = make_plan(load_config(spec, small | former | {"ensemble.dropout_rate": 0.3}), tmp_path)
    files.write_json(began.workdir / "config.json", began.record)
    with pytest.raises(UserError, match="4 there, 2 now"):
        make_plan(load_config(spec, small), tmp_path)
    began.record["versions"]["omada-jax"] = "0.1.0"
    del began.record["config"]["attack"]["paths_per_image"]
    files.write_json(began.workdir / "config.json", began.record)
    assert make_plan(load_config(spec, small), tmp_path).config == began.config


def test_new_runs_aim_at_classes_and_begun_ones_keep_their_boundaries(tmp_path):
    spec, small = "cifar10:omada_se,net=small", {"data.source": "digits"}
    assert load_config(spec).attack.boundary_fraction == 0
    former = {"attack.boundary_fraction": 0.5, "generator.projection": False}
    began = make_plan(load_config(spec, small | former), tmp_path)
    began.record["versions"]["omada-jax"] = "0.3.0"
    files.write_json(began.workdir / "config.json", began.record)
    assert make_plan(load_config(spec, small), tmp_path).config == began.config


def test_a_pilot_shortens_every_phase_and_keeps_the_networks():
    whole, pilot = (flatten(load_config(f"cifar100:{c}")) for c in ("omada_se", "Pilot,omada_se"))
    changed = {key for key in whole if whole[key] != pilot[key] and not key.startswith("runtime")}
    assert changed == {"generator.steps", "attack.paths_per_image", "train.epochs"}
    assert all(pilot[key] <= whole[key] / 10 for key in changed)
    with pytest.raises(UserError, match="cifar100:pilot"):
        load_config("small:pilot")


def test_a_comparison_that_began_with_a_former_default_keeps_it(tmp_path):
    def study(**changes):
        overrides = {"data.source": "digits", **changes}
        return Study.of("cifar10:net=small", overrides, "base,omada", 2, tmp_path)

    former, now = study(**{"attack.samples_per_path": 4, "attack.paths_per_image": 1}), study()
    began = former.runner.plan(former.rows["omada"][0])
    for release, expected in ("0.3.0", now), ("0.1.0", former):
        began.record["versions"]["omada-jax"] = release
        files.write_json(began.workdir / "config.json", began.record)
        assert [job.name for job in study().jobs] == [job.name for job in expected.jobs]
    assert former.jobs[0].name == now.jobs[0].name and former.jobs[1].name != now.jobs[1].name


@pytest.mark.parametrize(
    ("given", "method"),
    [
        ({}, "recommended"),
        ({"recommended.few_images": 1000}, "omada_plus"),
        ({"recommended.few_images": 600, "recommended.hand_over": False}, "recommended"),
    ],
)
def test_the_hand_over_must_be_asked_for(given, method, tmp_path):
    given = given | {"data.source": "digits", "data.train_examples": 500}
    given |= {"train.epochs": 60, "train.optimiser": "muon"}  # The values that they have anyway.
    plan = make_plan(load_config("small:recommended", given), tmp_path)
    settings = plan.settings
    assert (settings.method, settings.train.epochs, settings.train.optimiser) == (
        method,
        60,
        "muon",
    )
    assert f"classifier  {method}" in plan.describe()


def test_recommended_hands_scarce_data_to_omada_plus_and_a_begun_run_stays_as_it_is(tmp_path):
    def plan(folder="new", **keys):
        given = {"data.source": "digits", "data.train_examples": 500, "augment.flip": False}
        given |= {"recommended.hand_over": True}
        given |= {key.replace("__", "."): value for key, value in keys.items()}
        return make_plan(load_config("small:recommended", given), tmp_path / folder)

    scarce = plan("scarce")
    config = scarce.config
    assert (config.method, config.train.optimiser, config.train.epochs) == (
        "omada_plus",
        "sgd",
        200,
    )
    assert scarce.phases == ["generator", "teacher", "set"] and not config.augment.flip
    assert [
        type(stage).__name__
        for stage in build_augmentations(
            Ingredients(scarce.settings, scarce.dataset, random_set(scarce.dataset))
        )
    ] == ["OmadaHalf", "CropFlip", "Ceda"]
    assert plan(train__epochs=90).config.train.epochs == 90
    files.write_json(scarce.workdir / "config.json", scarce.record)
    assert plan("scarce").config == config

    stays = "data__train_examples", "recommended__few_images", "train__epochs", "train__batch_size"
    for key, value in zip(stays, (1001, 0, 5, 33), strict=True):
        assert plan(**{key: value}).config.method == "recommended"
    earlier = plan("earlier", recommended__few_images=0)
    del earlier.record["config"]["recommended"]["few_images"]
    files.write_json(earlier.workdir / "config.json", earlier.record)
    assert plan("earlier").config.method == "recommended"


def test_setting_a_key_is_the_same_as_making_the_choice():
    by_keys = load_config("cifar10", {"method": "manifold_mixup", "model.net": "vgg"})
    assert by_keys == load_config("cifar10:manifold_mixup,net=vgg")
    assert by_keys.mixup.alpha == 2


def test_values_take_the_type_of_their_key():
    given = {"train.milestones": "(0.5,)", "generator.steps": "1e3", "train.nesterov": "False"}
    flat = flatten(load_config("digits", {**given, "mixup.alpha": "1"}))
    assert [flat[key] for key in given] == [(0.5,), 1000, False]
    assert isinstance(flat["generator.steps"], int) and isinstance(flat["mixup.alpha"], float)


def test_other_data_switches_off_the_configs_own_downloads():
    assert load_config("cifar10").data.ood_source == "tfds:svhn_cropped"
    assert load_config("cifar10", {"data.source": "mine.npz"}).data.ood_source == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=digit", "Did you mean 'digits'"),
        ("--config=configs/nothing.py", "cifar100, digits"),
        ("--config=digits:omda", "Valid choices: base, std_aug"),
        ("--config=digits:base,net=resnet", "Did you mean 'resnext'"),
        ("--config=digits:base,mixup", "not a pair"),
        ("--config=digits:base,members=3", "net, ensemble"),
        ("--config=digits --config.train.epoch=3", "Did you mean 'train.epochs'"),
        ("--config=digits --config.train=3", "train.batch_size"),
        ("--config=digits --config.seed.value=3", "Unknown config key"),
        ("--config=digits --config.train.epochs=2.5", "a whole number"),
        ("--config=digits --config.train.epochs", "needs a value"),
        ("--config=digits --config.train.epochs=0", "above 0"),
        ("--config=digits --config.mixup.alpha=nan", "a number"),
        ("--config=digits --config.train.milestones=60,120", "fractions of the run"),
        ("--config=digits --config.data.source=nowhere", "nowhere"),
        ("--config=digits --workdir=ftp://place/run", "gs://"),
        ("--config=small", "needs data"),
        ("--config=digits:base,std_aug=true", "use the method std_aug"),
        ("--config=digits:ceda --config.train.batch_size=30", "multiple"),
        ("--config=digits:base,ensemble=deep --config.ensemble.size=1", "2 or more"),
        ("--config=digits:base,ensemble=dropout --config.ensemble.dropout_rate=0", "above 0"),
        ("--config=digits:base,net=wrn --config.model.depth=11", "6n + 4"),
        ("--config=digits --coordinator=127.0.0.1:1", "or none"),
    ],
)
def test_mistakes_are_named_before_any_work(flags, message, tmp_path, capsys):
    assert main(["train", f"--workdir={tmp_path / 'run'}", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_batch_that_does_not_divide_is_refused_with_sizes_that_do(monkeypatch):
    monkeypatch.setattr(devices.jax, "device_count", lambda: 8)
    with pytest.raises(ValueError, match="Use 48 or 56"):
        check_config(load_config("digits", {"train.batch_size": 50}))


@pytest.mark.slow
def test_the_papers_config_warns_on_a_cpu_and_a_dry_run_writes_nothing(tmp_path, capsys):
    flags = ["--config=cifar100", "--config.data.source=digits", "--dry-run"]
    assert main(["train", f"--workdir={tmp_path / 'run'}", *flags]) == 0
    shown = capsys.readouterr()
    assert "small.py" in shown.err
    assert "paths of 1,000 steps" in shown.out and "200 epochs" in shown.out
    assert re.search(r"generator +100,000 +25,600,000 +[\d.]+ .FLOP( +[\d.]+ .B){3}", shown.out)
    assert not (tmp_path / "run").exists()


def test_the_docs_name_every_key():
    docs = Path(__file__).parents[2] / "docs"
    text = "".join(page.read_text(encoding="utf-8") for page in docs.glob("*.md"))
    named = set(re.findall(r"[\w.]*\w", text))
    assert [key for key in flatten(default_config()) if key not in named] == []
