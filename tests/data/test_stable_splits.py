"""A source that grows, shrinks or is corrected keeps its splits."""

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import data
from omada_jax.data.assembly import assemble
from omada_jax.data.source import SPLITS, array_source
from omada_jax.data.sources.readers import read
from omada_jax.data.splits import by_identity
from omada_jax.runs.plan import make_plan
from omada_jax.settings import DataSettings
from tests.data.test_copies import scenes
from tests.data.test_data_splits import numbered
from tests.support import BACKBONE


def places(dataset):
    return {number: name for name in SPLITS for number in getattr(dataset, name).ids.tolist()}


def crossings(before, after):
    then, now = places(before), places(after)
    assert len(then.keys() & now.keys()) > len(then) / 2
    return [(then[n], now[n]) for n in then.keys() & now.keys() if then[n] != now[n]]


@pytest.mark.parametrize("seed", range(20))
def test_arrays_that_grow_shrink_and_are_corrected_keep_their_splits(seed):
    rng = np.random.default_rng(seed)
    x, y = numbered(500), rng.integers(4, size=500)
    before = data.from_arrays(x[:300], y[:300], split_seed=seed)
    y[rng.choice(300, 30)] = rng.integers(4, size=30)
    rows = rng.permutation(500)[:400]
    assert not crossings(before, data.from_arrays(x[rows], y[rows], split_seed=seed))


@pytest.mark.parametrize("seed", range(20))
def test_one_more_image_moves_few_images_of_tiny_classes(seed):
    y = np.random.default_rng(seed).permutation(np.arange(51) % 10)
    before, after = (data.from_arrays(numbered(n), y[:n], split_seed=seed) for n in (50, 51))
    assert len(crossings(before, after)) <= 3
    assert all(len(set(getattr(after, name).labels)) == 10 for name in SPLITS)


def test_a_split_at_its_limit_is_exact_and_takes_no_training_image_as_the_set_grows():
    x, y = numbered(3000), np.arange(3000) % 7
    before, after = (data.from_arrays(x[:n], y[:n], validation_examples=99) for n in (2000, 3000))
    assert len(before.validation) == len(after.validation) == 99
    assert set(crossings(before, after)) == {("validation", "train")}


def test_a_folder_keeps_its_splits_whatever_is_done_to_it(tmp_path, load):
    def save(name, image, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / name, **{"quality": 95, **options})

    images = scenes(150)
    for number, image in enumerate(images[:120]):
        save(f"{number % 3}/{number}.jpg", image)
    before = load(tmp_path)

    tags = Image.Exif()
    tags[0x010E] = "A caption that was added later"
    for number, image in enumerate(images):
        (tmp_path / f"{number % 3}/{number}.jpg").unlink(missing_ok=True)
        if number >= 10:
            save(f"{(number + (number < 30)) % 3}/{999 - number}.jpg", image, exif=tags)
        if 40 <= number < 70:
            save(f"{number % 3}/copy of {number}.jpg", image, quality=80)
    after = load(tmp_path, image_size=32, resize="stretch")
    assert not crossings(before, after) and len(places(before).keys() & places(after)) == 110


@pytest.mark.parametrize("seed", range(3))
def test_a_group_keeps_its_split_as_it_gains_and_loses_images(seed, tmp_path, write_images, load):
    names, rng = list(write_images("all", count=240)), np.random.default_rng(seed)
    lines = [f"{name},{rng.integers(2)},person {rng.integers(40)}" for name in names]
    found = []
    for chosen in (lines[:180], lines[:60:-1]):
        (tmp_path / "labels.csv").write_text("\n".join(["path,label,who", *chosen]))
        dataset = load(tmp_path / "labels.csv", group_column="who", split_seed=seed)
        found += [(who, name) for name in SPLITS for who in getattr(dataset, name).groups]
    assert len(set(found)) == len(dict(found))


@pytest.mark.parametrize("seed", range(30))
def test_groups_go_whole_and_every_class_keeps_a_row(seed):
    rng = np.random.default_rng(seed)
    rows, classes = rng.integers(60, 400), rng.integers(2, 6)
    groups = rng.integers(rng.integers(15, rows), size=rows)
    labels = rng.integers(classes, size=rows) if seed % 2 else groups % classes
    held = by_identity.hold_out(labels, rng.random(rows)[groups], 10_000)
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels[held]) == set(labels) and held.mean() <= 0.4


def test_classes_that_are_all_copies_are_split_with_a_warning():
    dataset = data.from_arrays(numbered(2).repeat(50, axis=0), np.arange(100) // 50)
    assert 5 < len(dataset.test) < 40 and "shares" in dataset.warnings[0]


def test_corrected_digits_keep_their_splits(tmp_path, load):
    before = load("digits")
    lines = [f"train[{row}],7" for row in range(40)]
    (tmp_path / "edits.csv").write_text("\n".join(["file,label", *lines]))
    after = load("digits", corrections=str(tmp_path / "edits.csv"), exclude="train[100]")
    assert not crossings(before, after) and len(places(after)) == len(places(before)) - 1


def test_the_draws_never_change():
    """Stored runs depend on them. These are SplitMix64's first two outputs from the state 0."""
    states = np.array([0x9E3779B97F4A7C15, 0x3C6EF372FE94F82A], np.uint64)
    draws = by_identity._draws(states ^ np.uint64(by_identity._hash("0 test")), 0, "test")
    assert draws == pytest.approx([0xE220A8397B1DCDAF / 2**64, 0x6E789E6AA1B965F4 / 2**64])
    test = data.from_arrays(numbered(30), np.arange(30) % 2).test
    assert [int(name[6:-1]) for name in test.origins] == [2, 8, 16, 17, 21, 28]


def test_a_run_that_was_split_by_position_keeps_its_splits(tmp_path):
    np.savez(tmp_path / "set.npz", images=numbered(100), labels=np.arange(100) % 2)
    config = DataSettings(source=str(tmp_path / "set.npz"))
    then = assemble(read(config), config, by_position=True).dataset
    assert len(then.test) == 20 and crossings(then, data.load(config))
    assert not crossings(then, data.load(config, stored=["another", then.train.fingerprint()]))


@pytest.mark.parametrize("config", ["small", "photos"])
@pytest.mark.slow
def test_a_released_run_on_arrays_from_python_keeps_its_splits(config, tmp_path):
    arrays, keys = {"x": scenes(50, 14), "y": np.arange(50) % 2}, {"train": ("x", "y")}
    then = assemble(array_source("arrays", arrays, keys), DataSettings(), by_position=True).dataset
    config = omada_jax.load_config(config, {"model.backbone": BACKBONE * (config == "photos")})
    with make_plan(config, tmp_path, then).claimed():
        pass
    now = data.from_arrays(*arrays.values())
    assert crossings(then, now)
    for plan in (make_plan(config, tmp_path, now), omada_jax.open_run(tmp_path).plan(now)):
        assert not crossings(then, plan.dataset)
