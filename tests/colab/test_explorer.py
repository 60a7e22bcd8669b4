"""The ends of a path in every form, and the figures of paths."""

import dataclasses
import io

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import UserError
from omada_jax.omada.attack import paths
from omada_jax.omada.attack.ends import class_number
from tests.colab.pixel_generator import PixelGenerator, make_explorer

NAMES = ("cat", "Dog", "eel", "fox")


@pytest.fixture(scope="module")
def explorer():
    return make_explorer(NAMES)


@pytest.fixture(scope="module")
def grey(explorer):
    return explorer.dataset.train.images[explorer.typical_image("cat"), ..., 0]


FORMS = {
    "plain": lambda x: x,
    "channel last": lambda x: x[..., None],
    "channel first": lambda x: x[None] / 255,
    "batch of one": lambda x: x[None, None].astype(np.float32) / 127.5 - 1,
    "colour": lambda x: np.dstack([x] * 3),
    "colour first": lambda x: np.stack([x] * 3).astype(np.float64),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "flat": lambda x: x.ravel().astype(np.int64),
    "lists": lambda x: x.tolist(),
    "jax": jnp.asarray,
    "pillow": Image.fromarray,
    "pillow with alpha": lambda x: Image.fromarray(x).convert("LA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_any_form_takes_the_path_of_its_row(explorer, grey, form):
    found = explorer.attack(FORMS[form](grey), "dog")
    expected = explorer.attack(explorer.typical_image(0), 1)
    np.testing.assert_array_equal(found.source_image[..., 0], grey)
    np.testing.assert_array_equal(found.attack.soft_labels, expected.attack.soft_labels)
    assert (found.source_class, found.target_class) == (0, 1)


def test_a_file_is_turned_upright_shrunk_and_inverted(explorer, grey, tmp_path):
    photo = Image.fromarray(np.rot90(255 - grey)).resize((96, 96), Image.Resampling.NEAREST)
    exif = photo.getexif()
    exif[274] = 6
    photo.convert("RGB").save(tmp_path / "photo.JPG", exif=exif, quality=95)
    for source in (tmp_path / "photo.JPG", Image.open(tmp_path / "photo.JPG")):
        found = explorer.attack(source, 2, invert=True)
        assert abs(found.source_image[..., 0].astype(int) - grey).mean() < 15


def test_inverting_turns_a_grey_background_black(explorer):
    photo = np.full((12, 12), 200, np.uint8)
    photo[4:8] = 40
    given = explorer.attack(photo, 1, invert=True).source_image[..., 0]
    np.testing.assert_array_equal(given, np.where(photo == 200, 0, 255 * (1 - 40 / 200)))


def test_a_picture_may_aim_at_its_own_class(explorer, grey):
    found = explorer.attack(grey, "cat")
    assert found.attack.soft_labels[-1].argmax() == 0 and np.ptp(found.map_positions, 0).all()


@pytest.mark.parametrize("target", [(1, 3), ["dog", "fox"], np.array([1, 3]), ("Dog", np.int8(3))])
def test_a_pair_leads_to_the_boundary_of_two_others(explorer, grey, target):
    found = explorer.attack(grey, target, whole=True)
    np.testing.assert_allclose(found.attack.soft_labels[-1], [0, 0.5, 0, 0.5], atol=0.1)
    assert "from cat to the boundary of Dog and fox" in repr(found) and found.arrived


def test_a_pair_with_the_sources_class_is_the_boundary_with_it(explorer):
    row = explorer.typical_image(0)
    found, expected = explorer.attack(row, (0, 2)), explorer.attack(row, 2, boundary=True)
    np.testing.assert_array_equal(found.attack.codes, expected.attack.codes)
    assert repr(found) == repr(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": 4}, "from 0 to 3"),
        ({"target": -1}, "from 0 to 3"),
        ({"target": 1.0}, "no class 1.0"),
        ({"target": None}, "no class None"),
        ({"target": "eal"}, "Did you mean 'eel'"),
        ({"target": (1, "dog")}, "not Dog twice"),
        ({"target": (1, 2, 3)}, "not 3 classes"),
        ({"target": (1, 9)}, "no class 9"),
        ({"source": 10_000}, "a row from 0"),
        ({"source": 2.5}, "not a float"),
        ({"source": None}, "not a NoneType"),
        ({"source": "missing.png"}, "Cannot read missing.png"),
        ({"source": "eel"}, r"typical_image\('eel'\)"),
        ({"source": Image.new("L", (0, 0))}, "no pixels"),
        ({"source": __file__}, "not an image"),
        ({"source": np.zeros((5, 12, 12))}, r"\(5, 12, 12\), which is not one image"),
        ({"source": np.zeros((2, 12, 12, 1))}, "not one image"),
        ({"source": np.zeros((0, 12))}, "not one image"),
        ({"source": [[1, 2], [3]]}, "not an array"),
        ({"source": np.full((12, 12), np.nan)}, "NaN"),
        ({"source": np.linspace(-3, 3, 144).reshape(12, 12)}, "normalisation"),
        ({"source": 0, "invert": True}, "Only a picture"),
        ({"steps": 2.5}, "steps must be"),
        ({"step_size": -0.1}, "step_size must be"),
        ({"step_size": float("nan")}, "step_size must be"),
        ({"frames": 0}, "frames must be"),
    ],
)
def test_a_wrong_class_image_or_number_is_named(explorer, grey, arguments, message):
    with pytest.raises(UserError, match=message):
        explorer.attack(**{"source": grey, "target": 1} | arguments)


def test_a_class_goes_by_any_spelling_that_fits_no_other():
    names = ("T-shirt/top", "Ankle boot", "top", "a/b", "a/c")
    assert [class_number(n, names) for n in ("t-shirt", "ankle_boot", "top")] == [0, 1, 2]
    with pytest.raises(UserError, match="Unknown class"):
        class_number("a", names)


def test_each_step_follows_the_sign_of_the_gradient(explorer, grey):
    found = explorer.attack(grey, 1, frames=261, whole=True, steps=260, step_size=0.001)
    codes, means = found.attack.codes, explorer.generator.variables
    # Of the cross-entropy, for logits that fall with the squared distance from each mean.
    gradient = found.attack.soft_labels @ means - means[1]
    clear = abs(gradient[:-1]) > 1e-6
    assert clear[-1].any()
    moves = np.diff(codes, axis=0)
    np.testing.assert_allclose(moves[clear], -0.001 * np.sign(gradient[:-1])[clear], atol=1e-6)


def test_a_path_that_does_not_arrive_is_shown_whole(explorer, grey):
    found = explorer.attack(grey, 1, step_size=1e-5)
    assert found.attack.progress[-1] == 100 and "did not arrive" in repr(found)


def test_new_weights_and_steps_need_no_new_program(explorer, grey, monkeypatch):
    before = explorer.attack(grey, 1)
    monkeypatch.setattr(paths, "trace", None)
    generator = PixelGenerator(explorer.dataset)
    generator.variables = generator.variables[[0, 2, 1, 3]]
    found = omada_jax.Explorer(generator, explorer.dataset, 300, 0.02).attack(grey, 1)
    assert [each.attack.images[-1].sum(axis=1).argmax() for each in (before, found)] == [1, 2]


def test_among_features_a_picture_is_refused(explorer, grey):
    train = explorer.dataset.train
    features = dataclasses.replace(train, images=train.images.astype(np.float32))
    dataset = dataclasses.replace(explorer.dataset, train=features)
    among = omada_jax.Explorer(explorer.generator, dataset)
    assert among.attack(among.typical_image(0), (1, 2)).second_class == 2
    with pytest.raises(UserError, match="training row"):
        among.attack(grey, 1)


@pytest.mark.parametrize("count", [2, 3, 5, 12])
@pytest.mark.slow
def test_on_one_map_each_path_starts_in_its_cluster(count):
    overview = make_explorer([f"class {k}" for k in range(count)]).overview()
    positions, labels = overview[0].map_positions, overview[0].map_labels
    assert len(set(labels)) == min(count, 10)
    for found in overview:
        nearest = np.linalg.norm(positions - found.attack.positions[0], axis=1).argsort()[:3]
        assert set(labels[nearest]) == {found.source_class}
    assert (overview[1].second_class is not None) == (count > 2)


@pytest.mark.slow
def test_the_figures_draw_any_names():
    explorer = make_explorer(["$\\oops{$", "_cat", "猫", "a" * 40])
    overview = explorer.overview()
    for drawn in (omada_jax.map_figure(overview), omada_jax.paths_figure(overview[:2])):
        assert Image.open(io.BytesIO(drawn)).format == "PNG"
    with pytest.raises(UserError, match="on_one_map"):
        omada_jax.map_figure(explorer.examples())
