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
