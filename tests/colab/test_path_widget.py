"""The widget, over a generator whose codes are the pixels themselves."""

import base64
import io
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import omada_jax
from tests.colab.pixel_generator import make_explorer


def make_widget(*arguments, **settings):
    explorer = make_explorer(*arguments, **settings)
    return omada_jax.PathWidget(explorer, frames=9), explorer


def pictures(widget):
    encoded = re.findall(r'base64,([^"]+)', widget.view.value)
    return [np.atleast_3d(Image.open(io.BytesIO(base64.b64decode(each)))) for each in encoded]


@pytest.mark.parametrize("channels", [1, 3])
def test_scrubbing_shows_each_frame_without_attacking_again(channels):
    widget, _ = make_widget(channels=channels)
    found, markers = widget.exploration, set()
    for index in range(9):
        widget.position.value = index
        shown = widget.view.value
        for trail, picture in zip((found.attack, found.mixup), pictures(widget), strict=True):
            np.testing.assert_array_equal(picture, trail.images[index])
            assert f"Entropy {trail.entropy[index]:.2f}" in shown
            assert f">{trail.soft_labels[index, found.target_class]:.0%}<" in shown
        markers.add(tuple(re.findall("<circle[^>]*>", shown)[-2:]))
    assert widget.exploration is found and len(markers) == 9


def test_the_controls_choose_the_path():
    widget, explorer = make_widget()
    train = explorer.dataset.train
    widget.image.value = widget.image.max
    widget.source_class.value = 2  # It has fewer images.
    np.testing.assert_array_equal(pictures(widget)[1], train.images[train.labels == 2][-1])
    widget.goal.value, widget.whole.value = "boundary", True
    found = widget.exploration
    assert (found.source_class, found.target_class, found.boundary) == (2, 1, True)
    assert found.attack.progress[-1] == 100


@pytest.mark.parametrize(("control", "value"), [("source_class", 1), ("target_class", 0)])
def test_choosing_the_other_end_turns_the_path_round(control, value):
    widget, _ = make_widget(("cat", "dog"))
    getattr(widget, control).value = value
    assert (widget.exploration.source_class, widget.exploration.target_class) == (1, 0)


def test_class_names_stay_text():
    names = ('"><b onclick="x">', "$a$ & <i>", "猫")
    widget, _ = make_widget(names)
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed(widget.view.value)
    assert set(names) <= set(texts)
    assert "<b onclick" not in widget.view.value and "<i>" not in widget.view.value


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(omada_jax.UserError, match=r"\[notebook\]"):
        make_widget()


def upload(widget, content):
    sent = {"name": "a.png", "type": "", "size": len(content), "last_modified": 0}
    widget.upload.set_state({"value": [sent | {"content": memoryview(content)}]})


def as_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image[..., 0]).save(buffer, "png")
    return buffer.getvalue()


@pytest.mark.parametrize("is_negative", [False, True])
def test_an_uploaded_picture_is_inverted_if_its_background_says_so(is_negative):
    widget, explorer = make_widget()
    eel = explorer.dataset.train.images[explorer.typical_image("eel")]
    upload(widget, as_png(255 - eel if is_negative else eel))
    np.testing.assert_array_equal(widget.exploration.source_image, eel)
    assert widget.invert.value == is_negative and "for: eel" in widget.message.value
    widget.invert.value = not is_negative
    np.testing.assert_array_equal(widget.exploration.source_image, 255 - eel)
    widget.source_class.value = 1  # The target's, which must make way.
    assert (widget.exploration.source_class, widget.exploration.target_class) == (1, 0)


def test_a_refusal_is_shown_and_the_controls_go_on_working():
    widget, _ = make_widget()
    upload(widget, b"<b>no picture")
    widget.position.value = 3
    assert "not an image" in widget.message.value and not widget.view.value
    widget.source_class.value, widget.step_size.value = 0, -1
    assert "positive number" in widget.message.value
    widget.step_size.value = 0.01
    assert not widget.message.value and len(pictures(widget)) == 2


def test_two_targets_and_the_steps_reach_the_attack():
    widget, explorer = make_widget()
    widget.goal.value, widget.steps.value, widget.step_size.value = "pair", 16, 0.001
    row = np.flatnonzero(explorer.dataset.train.labels == 0)[0]
    expected = explorer.attack(row, (1, 2), frames=9, steps=16, step_size=0.001)
    np.testing.assert_array_equal(widget.exploration.attack.codes, expected.attack.codes)
    assert "does not reach" in widget.message.value
    widget.second_class.value = 1
    assert (widget.exploration.target_class, widget.exploration.second_class) == (2, 1)


def test_no_choice_of_classes_is_refused():
    widget, _ = make_widget()
    controls = (widget.source_class, widget.goal, widget.target_class, widget.second_class)
    for control, index in np.random.default_rng(0).integers([4, 3], size=(60, 2)):
        controls[control].index = index
        assert widget.view.value and widget.exploration.source_class == widget.source_class.value
