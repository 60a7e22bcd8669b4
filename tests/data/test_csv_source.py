"""Tables of paths and labels."""

import unicodedata

import numpy as np
import pytest

from omada_jax import data
from omada_jax.errors import UserError

CLASSES = ("café", "red fox", "猫")
SPLITS = ("train", "train", "val", "test")


@pytest.fixture
def listed(write_images):
    """The text of a clean table, and the pixels that it lists."""
    written = write_images("été", count=12)
    rows = [f"{name},{CLASSES[n % 3]},{SPLITS[n // 3]}" for n, name in enumerate(written)]
    return "\n".join(["path,label,split", *rows, ""]), np.array(list(written.values()))


def each_line(change):
    return lambda text: "\n".join(change(line.split(",")) for line in text.splitlines())


FORMS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "excel unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows": lambda text: text.replace("/", "\\").replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Pets, by label; 2024\n\n" + text,
    "header case": lambda text: text.replace("path,label,split", "File Name,CLASS,Split"),
    "repeated header": lambda text: text.replace("val\n", "val\npath,label,split\n"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "spaces and quotes": each_line(lambda cells: ", ".join(f'"{cell} "' for cell in cells)),
    "other columns": each_line(lambda cells: ",".join(["", *cells[::-1], '"a, b"'])),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_alike(tmp_path, load, listed, form):
    text, images = listed
    content = FORMS[form](text)
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())

    dataset = load(tmp_path / "t.csv")

    splits = dataset.train, dataset.validation, dataset.test
    assert dataset.class_names == CLASSES and not dataset.warnings
    assert [split.labels.tolist() for split in splits] == [[0, 1, 2] * 2, [0, 1, 2], [0, 1, 2]]
    np.testing.assert_array_equal(np.concatenate([split.images for split in splits]), images)


def test_absolute_paths_and_numbers_without_a_split_column(tmp_path, load, write_images):
    labels = ["2", "10", "2.0", "10.0"] * 3
    names = write_images("x", count=12)
    rows = [f"{tmp_path / name},{label}" for name, label in zip(names, labels, strict=True)]
    (tmp_path / "x/t.csv").write_text("\n".join(["image,target", *rows]))
    dataset = load(tmp_path / "x/t.csv")
    assert dataset.class_names == ("2", "10")
    assert len(dataset.train) + len(dataset.validation) + len(dataset.test) == 12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label,split", "kind,stage", "data.label_column"),
        ("split\n", "label\n", "two columns named 'label'"),
        ("001.png,red fox", "001.png,#N/A", "Line 3 .* no label"),
        ("été/001.png", "", "Line 3 .* no path"),
        ("red fox,train", "fox, red,train", "Line 3 .* 4 cells"),
        ("red fox,train", '"red fox,train', "Line 3 .* several lines"),
        ("red fox,val", "red fox,holdout", "Line 9 .* 'holdout'"),
        ("001.png", "gone.png", "gone.png: No such file"),
        (",train", ",val", "no training images"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, load, listed, old, new, message):
    (tmp_path / "t.csv").write_text(listed[0].replace(old, new), "utf-8")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "t.csv")


def test_a_legacy_encoding_is_not_guessed(tmp_path, load):
    (tmp_path / "t.csv").write_text("path,label\na.png,café\n", "cp1252")
    with pytest.raises(UserError, match=r"Line 2 .* not UTF-8"):
        load(tmp_path / "t.csv")


def test_ood_images_from_a_table_without_labels(tmp_path, configure, listed):
    text, images = listed
    (tmp_path / "t.csv").write_text(text.replace("label", "note"), "utf-8")
    like = data.from_arrays(images, [0, 1] * 6)
    found = data.load_ood(configure("digits", ood_source=str(tmp_path / "t.csv")), like)
    np.testing.assert_array_equal(found, images[9:])
