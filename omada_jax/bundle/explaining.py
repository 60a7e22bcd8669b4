"""A page that shows, for each image, where a model looked and the training images most alike."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from etils import epath
from PIL import Image

from omada_jax.bundle.labelling import score_files
from omada_jax.bundle.reading import is_bundle, open_classifier
from omada_jax.classifier.attribution import Attribution
from omada_jax.classifier.base import BaseClassifier
from omada_jax.data import Split, read_image
from omada_jax.data.loading import load_labelled
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions
from omada_jax.methods import fits_head
from omada_jax.reports.page import render_template
from omada_jax.reports.pictures import thumbnail
from omada_jax.runs.run import Run
from omada_jax.runs.seen_images import is_among
from omada_jax.runtime.monitor import progress_bar

PAGE_KIND, MOST_IMAGES = "Explanations", 200
_ALIKE, _SIDE = 5, 224
_logger = logging.getLogger(__name__)


class Explanation(NamedTuple):
    page: str
    unreadable: dict[Path, str]


class _Neighbour(NamedTuple):
    similarity: float
    split: Split
    row: int


def explain(model: epath.PathLike, paths: Sequence[Path], source: str = "") -> Explanation:
    """`source` has the training images, if the model is a bundle or they have moved."""
    classifier = open_classifier(model)
    classifier.share_features()
    training, note = _training_images(model, classifier, source)
    scores = score_files(classifier, paths, decide=True)
    if scores.logits is None:
        reason = "; ".join(f"{path}: {why}" for path, why in list(scores.unreadable.items())[:3])
        raise UserError(f"No image could be read ({reason}).")
    predictions, decision = Predictions(scores.logits), classifier.decision
    answers = decision.answer(predictions, scores.familiarity) if decision else None
    probabilities = answers.probabilities if answers else predictions.pooled(classifier.temperature)
    labels = answers.labels if answers else probabilities.argmax(axis=1)
    images = np.stack([read_image(path, classifier.preprocessing) for path in scores.paths])
    neighbours = _most_alike(classifier, images, training)

    attribution, names, cards = Attribution(classifier), classifier.class_names, []
    with progress_bar("explaining", len(images), unit="image") as bar:
        for row, image in enumerate(images):
            order = [k for k in np.argsort(-probabilities[row])[:3] if k != labels[row]][:2]
            cards.append(
                {
                    "file": scores.paths[row],
                    "action": answers.actions[row] if answers else "",
                    "classes": [(names[k], probabilities[row, k]) for k in (labels[row], *order)],
                    "picture": thumbnail(image),
                    "map": thumbnail(_overlaid(image, attribution(image, int(labels[row])))),
                    "alike": [_shown(each, names) for each in neighbours[row]],
                }
            )
            bar.update()
    page = render_template("explain.html", kind=PAGE_KIND, model=model, cards=cards, note=note)
    return Explanation(page, scores.unreadable)


def _training_images(
    model: epath.PathLike, classifier: BaseClassifier, source: str
) -> tuple[list[Split], str]:
    """Or none, and the reason."""
    try:
        if not is_bundle(model):
            dataset = (run := Run(model)).dataset(source)
            return [dataset.train, dataset.validation][: 1 + fits_head(run.kept_settings)], ""
        if not source:
            raise UserError("A bundle holds no training images.")
        split = load_labelled({"source": source}, classifier.preprocessing, classifier.class_names)
        if (seen := classifier.seen) is None:
            return [split], ""
        if not len(rows := np.flatnonzero(is_among(split, seen))):
            raise UserError(f"None of the images of {source} trained this model.")
        files = [(split.names or ())[row] for row in rows.tolist()]
        return [Split(split.images.select(rows), split.labels[rows], files)], ""
    except UserError as error:
        if source:
            raise
        _logger.warning("%s To see the most similar ones, name them with --data SOURCE.", error)
        return [], "To see the most similar training images too, name them with --data SOURCE."


def _most_alike(
    classifier: BaseClassifier, images: np.ndarray, training: list[Split]
) -> list[list[_Neighbour]]:
    """By the cosine of the features, once the training images' mean is taken from them."""
    if not training:
        return [[] for _ in images]
    _logger.info("Comparing them with %s training images.", f"{sum(map(len, training)):,}")
    known = np.concatenate([classifier.embed(split.images) for split in training])
    places = [(split, row) for split in training for row in range(len(split))]
    centre = known.mean(axis=0)
    own, known = (x - centre for x in (classifier.embed(images), known))
    own, known = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-9) for x in (own, known))
    return [
        [_Neighbour(float(cosines[n]), *places[n]) for n in np.argsort(-cosines)[:_ALIKE]]
        for cosines in own @ known.T
    ]


def _shown(neighbour: _Neighbour, class_names: Sequence[str]) -> dict[str, Any]:
    similarity, split, row = neighbour
    return {
        "picture": thumbnail(split.images[row], 128),
        "label": class_names[split.labels[row]],
        "file": split.names[row] if split.names else f"row {row}",
        "similarity": similarity,
    }


def _overlaid(image: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The image in dim grey, under colours that grow warmer with the evidence."""
    height, width = (max(1, side * _SIDE // max(image.shape[:2])) for side in image.shape[:2])
    grey = Image.fromarray(image.mean(axis=-1).astype(np.uint8))
    grey = grey.resize((width, height), Image.Resampling.NEAREST)
    smooth = Image.fromarray(strength.astype(np.float32))
    weights = np.asarray(smooth.resize((width, height), Image.Resampling.BICUBIC)).clip(0, 1)
    colours = matplotlib.colormaps["autumn"](weights)[..., :3] * 255
    cover = 0.85 * weights[..., None]
    return ((1 - cover) * 0.75 * np.asarray(grey)[..., None] + cover * colours).astype(np.uint8)
