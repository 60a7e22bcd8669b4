"""The page is whole, offline and safe with any names; the figures show the right things."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions, summarise
from omada_jax.reports import (
    ReportInputs,
    gap_figure,
    gate_figure,
    reliability_figure,
    render_report,
)
from omada_jax.reports.figures.drawing import BLUE

ALWAYS = "summary confusions mistakes classes verdict reliability metrics"
NAMES = ['"><script>x()</script>', "猫 {{ 7 * 7 }}", r"$\nonsense{$"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, name):
        return [attrs[name] for each, attrs in self.tags if each == tag and name in attrs]


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


@pytest.fixture(scope="module")
def full():
    # Every row answers class 0, each more surely than the last; rows 3, 4 and 7 are wrong.
    logits = np.arange(1, 11)[:, None] * [0.3, 0, 0]
    test = Predictions([logits, 2 * logits], [0, 0, 0, 1, 2, 0, 0, 1, 0, 0])
    metrics = summarise(test, test, test, bootstrap=5)
    metrics["shift"] = {
        "source": "computed",
        "accuracy": 0.5,
        "ece": 0.2,
        "corruptions": {"shot_noise": {"accuracy": [0.611] * 5, "ece": [0.237] * 5}},
    }
    metrics["ood_sets"] = {"far": {"energy": {"auroc": 0.876, "fpr95": 0.345}}}
    gate = gate_figure(np.ones((2, 2, 3)), NAMES)
    inputs = ReportInputs(
        title=NAMES[0],
        metrics=metrics,
        test=test,
        validation=test,
        ood=test,
        class_names=NAMES,
        test_images=np.arange(10, dtype=np.uint8).repeat(16).reshape(10, 4, 4, 1),
        test_names=[f"<i>{row}\udce9.png" for row in range(10)],
        history=[{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": np.nan, "validation_ece": 0.1}],
        generator_history=[{"step": 1, "reconstruction_error": 0.3}],
        figures=dict.fromkeys(["gate", "attack_paths", "reconstructions", "omada_samples"], gate),
        settings={NAMES[0]: NAMES[0]},
        warnings=[f"Mind {NAMES[0]}"],
    )
    return Page(render_report(inputs).encode().decode())


def test_every_section_is_there_and_linked(full):
    sections = full.values("section", "id")
    assert " ".join(sections) == (f"{ALWAYS} ood shift training omada settings")
    assert full.values("a", "href") == [f"#{name}" for name in ("verdict", *sections[1:])]
    for words in ("Member 1", "shot noise", "61.1%", "23.7%", "not comparable", "0.876", "34.5%"):
        assert words in full.text


def test_nothing_is_loaded_from_elsewhere(full):
    for _, attrs in full.tags:
        assert attrs.get("src", attrs.get("href", "#")).startswith(("data:", "#"))
    assert "url(" not in full.text
    assert len(full.values("img", "alt")) == len(full.values("img", "src"))


def test_names_stay_text(full):
    assert not {"script", "i"} & {tag for tag, _ in full.tags}
    for name in (*NAMES, "<i>7", f"Mind {NAMES[0]}"):
        assert name in full.text


def test_mistakes_show_their_own_pictures_most_confident_first(full):
    sources = [a["src"] for _, a in full.tags if a.get("alt", "").startswith("Labelled")]
    shades = [pixels(base64.b64decode(source.split(",")[1]))[0, 0, 0] for source in sources]
    assert shades == [7, 4, 3]


def test_one_right_row_of_many_classes_makes_a_page():
    test = Predictions([np.arange(30.0)], [29])
    page = Page(render_report(ReportInputs("One", summarise(test, bootstrap=0), test)))
    assert " ".join(page.values("section", "id")) == ALWAYS
    assert "every test prediction is right" in page.text and "The other 10" in page.text


def test_names_must_fit_the_predictions():
    with pytest.raises(UserError, match="class_names has 3 entries"):
        ReportInputs("", {}, Predictions([[0, 1]], [0]), class_names=NAMES)


def test_gap_figure_puts_underconfidence_on_top():
    def height_of_point(right):
        test = Predictions.from_probs([[0.7, 0.3]] * 10, [0] * right + [1] * (10 - right))
        image = pixels(gap_figure(test, 1.0, 15))[60:]  # Below the legend.
        blue = np.abs(image - 255 * np.array(to_rgb(BLUE))).max(-1) < 3
        return 1 - np.nonzero(blue)[0].mean() / len(image)

    assert height_of_point(9) > 0.7 > 0.4 > height_of_point(5)


def test_reliability_figure_adds_a_panel_for_the_temperature():
    test = Predictions([[2, 0], [1, 0]], [0, 1])
    alone, beside = (pixels(reliability_figure(test, t, 15)).shape[1] for t in (1.0, 2.0))
    assert beside == 2 * alone


def test_gate_figure_has_epochs_across_and_classes_down():
    mixed = np.zeros((2, 3, 2))
    mixed[1, :, 0] = 1
    image = pixels(gate_figure(mixed, ["a", "b"]))
    height, width, _ = image.shape
    dark = [
        [image[int(y * height), int(x * width)].sum() < 300 for x in (0.25, 0.65)]
        for y in (0.2, 0.6)
    ]
    assert dark == [[False, True], [False, False]]
