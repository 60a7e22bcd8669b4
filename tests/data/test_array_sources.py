"""Arrays from Python, .npz archives, IDX files and the digits."""

import gzip
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from omada_jax import data
from omada_jax.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 6, 7, 3), np.uint8)
LABELS = np.arange(30) % 3
WORDS = np.array(["ant", "bee", "çat"])


def archive(folder, **arrays):
    np.savez(folder / "set.npz", **arrays)
    return folder / "set.npz"


def halves(x=IMAGES, y=LABELS):
    return {"x_train": x[:21], "y_train": y[:21], "x_test": x[21:], "y_test": y[21:]}


IMAGE_FORMS = {
    "uint8": IMAGES,
    "int64": IMAGES.astype(np.int64),
    "uint16": IMAGES.astype(np.uint16) * 257,
    "0 to 1": IMAGES / 255,
    "half precision": (IMAGES / 255).astype(np.float16),
    "-1 to 1": IMAGES / 127.5 - 1,
    "0 to 255": IMAGES.astype(np.float32),
    "NCHW": IMAGES.transpose(0, 3, 1, 2),
    "opaque alpha": np.concatenate([IMAGES, np.full((30, 6, 7, 1), 255, np.uint8)], -1),
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_image_forms_give_the_same_pixels(tmp_path, load, form):
    dataset = load(archive(tmp_path, **halves(x=IMAGE_FORMS[form])))
    assert dataset.test.images.dtype == np.uint8
    np.testing.assert_array_equal(dataset.test.images, IMAGES[21:])


@pytest.mark.parametrize("grey", [IMAGES[..., 0], IMAGES[..., :1], IMAGES[:, None, ..., 0]])
def test_grey_images_get_one_channel(grey):
    dataset = data.from_arrays(**halves(x=grey))
    np.testing.assert_array_equal(dataset.test.images, IMAGES[21:, ..., :1])


def test_a_dark_split_shares_the_scale_of_the_others():
    arrays = halves(x=IMAGES.astype(float)) | {"x_test": np.ones((9, 6, 7, 3))}
    assert (data.from_arrays(**arrays).test.images == 1).all()


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (LABELS[:, None].astype(np.uint8), ("0", "1", "2")),
        (LABELS.astype(float), ("0", "1", "2")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (5 * LABELS + 1, ("1", "6", "11")),
        (WORDS[LABELS], tuple(WORDS)),
        (np.char.encode(WORDS, "utf-8")[LABELS], tuple(WORDS)),
    ],
)
def test_label_forms_give_the_same_classes(tmp_path, load, labels, names):
    dataset = load(archive(tmp_path, **halves(y=labels)))
    assert dataset.class_names == names and dataset.test.labels.dtype == np.int32
    np.testing.assert_array_equal(dataset.test.labels, LABELS[21:])


def test_given_class_names_fix_the_order(tmp_path, load):
    numbered = load(archive(tmp_path, **halves(), class_names=WORDS[::-1]))
    named = data.from_arrays(**halves(y=WORDS[LABELS].astype(object)), class_names=WORDS[::-1])
    assert numbered.class_names == named.class_names == tuple(WORDS[::-1])
    np.testing.assert_array_equal(numbered.test.labels, LABELS[21:])
    np.testing.assert_array_equal(named.test.labels, 2 - LABELS[21:])


@pytest.mark.parametrize(
    "keys",
    [
        ("X_train", "Y_train", "X_test", "Y_test"),
        ("train_images", "train_labels", "test_images", "test_labels"),
        ("trainX", "trainY", "testX", "testY"),
        ("images", "labels", "x_test", "y_test"),
    ],
)
def test_usual_array_names(tmp_path, load, keys):
    dataset = load(archive(tmp_path, **dict(zip(keys, halves().values(), strict=True))))
    np.testing.assert_array_equal(dataset.test.images, IMAGES[21:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": IMAGES[:21].reshape(21, -1)}, r"x_train has shape \(21, 126\)"),
        ({"x_train": IMAGES[:21] / 60 - 2}, "Undo any normalisation"),
        ({"x_train": IMAGES[:21] / 60}, "Undo any normalisation"),
        ({"x_train": IMAGES[:21].astype(int) * 4}, "Scale them to 0 to 255"),
        ({"x_test": np.full((9, 6, 7, 3), np.nan)}, r"x_test\[0\] holds NaN"),
        ({"x_test": IMAGES[21:, :5, :5]}, "different sizes: 5×5 and 6×7"),
        ({"y_train": LABELS[:20]}, "21 images but y_train has 20"),
        ({"y_train": LABELS[:21] / 2}, r"y_train\[1\] is not a whole number"),
        ({"y_train": np.full((21, 3), 1 / 2)}, r"y_train\[0\] is not one-hot"),
        ({"y_train": LABELS[:21] - 1}, "Some labels are -1"),
        ({"y_test": WORDS[LABELS[21:]]}, "text only in y_test"),
        ({"y_test": LABELS[21:] + 1}, "no training images"),
        ({"class_names": ["a", "b"]}, r"y_train\[2\] is 2, but there are 2 classes"),
        ({"class_names": ["a", "b", "a"]}, "'a' 2 times"),
        ({"x_val": IMAGES}, "no validation labels"),
        ({"images": IMAGES}, "both x_train and images"),
    ],
)
def test_unclear_archives_name_the_cause(tmp_path, load, change, message):
    with pytest.raises(UserError, match=message):
        load(archive(tmp_path, **halves() | change))


def test_unclear_arrays_name_the_cause():
    with pytest.raises(UserError, match=r"y_train\[1\] is missing"):
        data.from_arrays(IMAGES[:3], ["a", None, "b"])
    with pytest.raises(UserError, match="differ in size"):
        data.from_arrays([IMAGES[0], IMAGES[1, :4]], [0, 1])
    with pytest.raises(UserError, match="x_test and y_test"):
        data.from_arrays(IMAGES, LABELS, IMAGES)


def test_limits(rng):
    with pytest.raises(UserError, match="1,001 classes; the limit is 1,000"):
        data.from_arrays(np.zeros((1001, 2, 2), np.uint8), np.arange(1001))
    wide = rng.integers(0, 256, (30, 5, 519), np.uint8)
    with pytest.raises(UserError, match="limit is 518"):
        data.from_arrays(wide, LABELS)
    assert data.from_arrays(wide, LABELS, image_size=8).image_shape == (8, 8, 1)


def test_nothing_is_unpickled(tmp_path, load):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = archive(tmp_path, **halves() | {"y_train": np.array([Marker()] * 21)})
    with pytest.raises(UserError, match=r"y_train .* pickled"):
        load(path)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_archive(tmp_path, load):
    path = archive(tmp_path, **halves())
    whole = path.read_bytes()
    for content in (b"", whole[:2000], whole[:500] + bytes(9) + whole[509:]):
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"set\.npz"):
            load(path)


@pytest.mark.parametrize("arrays", [halves(), {"arr_0": IMAGES[21:]}, {"x_test": IMAGES[21:]}])
def test_ood_images_from_an_archive(tmp_path, configure, arrays):
    like = data.from_arrays(IMAGES[..., 0], LABELS)
    found = data.load_ood(configure("digits", ood_source=str(archive(tmp_path, **arrays))), like)
    np.testing.assert_allclose(found[..., 0], IMAGES[21:] @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(("pack", "suffix"), [(bytes, ""), (gzip.compress, ".gz"), (bytes, ".gz")])
def test_idx_files(tmp_path, load, pack, suffix):
    names = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
    paths = [tmp_path / f"{name}-ubyte{suffix}" for name in names]
    for path, array in zip(paths, halves(x=IMAGES[..., 0]).values(), strict=True):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        path.write_bytes(pack(header + array.astype(np.uint8).tobytes()))

    for source in (tmp_path, paths[0]):
        dataset = load(source)
        np.testing.assert_array_equal(dataset.test.images, IMAGES[21:, ..., :1])
        np.testing.assert_array_equal(dataset.test.labels, LABELS[21:])

    paths[0].write_bytes(paths[0].read_bytes()[:-20])
    with pytest.raises(UserError, match=r"train-images.* not a whole IDX file"):
        load(tmp_path)
    paths[3].unlink()
    with pytest.raises(UserError, match="no IDX file of test labels"):
        load(tmp_path)


def test_digits(load):
    digits = load("digits")
    assert len(digits.train) + len(digits.validation) + len(digits.test) == 1797
    assert digits.image_shape == (8, 8, 1) and digits.num_classes == 10
    assert digits.train.images.max() == 255 and not digits.warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": ""}, "not set"),
        ({"source": "nowhere"}, "does not exist"),
        ({"source": __file__}, "not a known kind"),
        ({"resize": "corp"}, "Did you mean 'crop'"),
        ({"channels": 2}, "data.channels"),
        ({"image_size": 519}, "limit is 518"),
        ({"train_examples": -1}, "0 or more"),
        ({"train_examples": 9}, "10 classes"),
        ({"validation_examples": 0}, "1 or more"),
        ({"background": "whit"}, "data.background"),
        ({"size": 3}, "Unknown data setting"),
    ],
)
def test_wrong_settings(load, settings, message):
    with pytest.raises(UserError, match=message):
        load(**{"source": "digits", **settings})


def test_importing_loads_no_framework():
    code = "import sys, omada_jax.data, omada_jax.commands.check; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "tensorflow", "tensorflow_datasets"} & set(modules)
