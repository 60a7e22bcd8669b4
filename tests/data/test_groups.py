"""Groups from folders and from patterns, and what is said when they are wrong."""

import pytest

from omada_jax.data.config import resolve
from omada_jax.data.sources import readers
from omada_jax.errors import UserError


@pytest.fixture
def read(tmp_path):
    """Reading lists files and opens none, so they may be empty."""

    def read(names, **settings):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        source = readers.read(resolve({"source": tmp_path, **settings}))
        found = {
            name: (source.class_names[label], group)
            for part in source.parts.values()
            for name, label, group in zip(part.names, part.labels, part.groups, strict=True)
        }
        return found, {problem.kind: problem for problem in source.problems}

    return read


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("{c}/P{g}/{n}.png", {"group_folders": "class/group"}),
        ("train/{c}/P{g}/day/{n}.png", {"group_folders": "CLASS/PATIENT/photo.jpg"}),
        ("p{g}/{c}/{n}.png", {"group_folders": "group/class"}),
        ("train/p{g}/{c}/{n}.png", {"group_folders": r"object\class"}),
        ("{c}/P{g}_{n}.png", {"group_pattern": "{group}_*"}),
        ("{c}/{n}-p{g}.PNG", {"group_pattern": "*-{group}.png"}),
        ("{c}/{n}-p{g}.png", {"group_pattern": "*-{group}"}),
        ("{c}/P{g}_{n}.png", {"group_pattern": "^[^_]+"}),
        ("{c}/x_P{g}_{n}.png", {"group_pattern": r"_(p\d+)_"}),
        ("{c}/p{g}_{n}.png", {"group_pattern": r"(?P<group>.+)_(\d)"}),
        ("{c}/p{g}/{n}.png", {"group_pattern": r"p\d+"}),
    ],
)
def test_every_way_gives_the_same_groups(read, form, settings):
    wanted = {
        form.format(c=c, g=g, n=n): (c, f"p{g}")
        for c, groups in (("ash", (1, 2)), ("elm", (2, 30)))
        for g in groups
        for n in range(2)
    }
    assert read(wanted, **settings) == (wanted, {})


def test_numbers_that_start_again_in_each_class_can_be_kept_apart(read):
    names = [f"{c}/{g}/{n}.png" for c in "ab" for g in "12" for n in "12"]
    found, _ = read(names, group_folders="class/group", groups_by_class=True)
    assert {group for _, group in found.values()} == {"a/1", "a/2", "b/1", "b/2"}


NAMES = ["ash/t1_a.png", "ash/t1_b.png", "ash/t2_a.png", "elm/t3_a.png", "elm/t3_b.png"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_pattern": r"tile\d"}, "matches no image. They have names such as ash/t1_a.png"),
        ({"group_pattern": "*_"}, "not a regular expression"),
        ({"group_folders": "class/group"}, "no such folders"),
        ({"group_folders": "group/class"}, "FOLDER/GROUP/CLASS"),
        ({"group_folders": "true"}, "Use class/group"),
        ({"group_pattern": "t.", "group_column": "who"}, "Keep one"),
        ({"groups_by_class": True}, "needs groups"),
    ],
)
def test_keys_that_give_no_groups_are_refused(read, settings, message):
    with pytest.raises(UserError, match=message):
        read(NAMES, **settings)


def test_images_without_a_group_and_a_class_in_one_group_are_named(read):
    names = [*NAMES, "ash/odd.png", "ash/mask.png"]
    found, problems = read(names, group_pattern=r"t\d", exclude="mask.png")
    assert found["ash/odd.png"] == ("ash", "ash/odd.png")
    assert problems["no_group"].items == ["ash/odd.png"]
    whole = problems["class_in_one_group"]
    assert whole.severity == "warning" and whole.items == ["'elm': all 2 images are in 't3'"]
    assert read([], group_pattern="ash|elm")[1]["class_in_one_group"].severity == "error"
    assert "lone_groups" in read([], group_pattern="(.*)png")[1]


def test_a_group_of_folders_lies_in_one_split(tmp_path, write_images, load):
    write_images(*(f"set/{c}/{c}{g}" for c in "ab" for g in range(6)), count=2)
    dataset = load(tmp_path / "set", group_folders="class/group")
    splits = (dataset.train, dataset.validation, dataset.test)
    assert sum(len(set(split.groups)) for split in splits) == 12
    assert [name.split("/")[1] for name in dataset.test.names] == dataset.test.groups.tolist()
