"""Finished models on labelled images: one model's figures, or two models' paired verdict."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from omada_jax.bundle.reading import open_classifier
from omada_jax.classifier.base import BaseClassifier
from omada_jax.data import Split
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.loading import load_labelled
from omada_jax.data.quality.checks import pixel_hashes
from omada_jax.data.quality.shots import groups_of
from omada_jax.decision import Answers
from omada_jax.decision.judging import judge
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions
from omada_jax.runs.seen_images import is_among

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Scored:
    """`predictions` are calibrated, and `answers` are by the model's decision, if it has one.

    Their classes are the model's own, and then any that only the other model knows.
    """

    name: str
    class_names: tuple[str, ...]
    predictions: Predictions
    images: Any
    files: list[str]
    answers: Answers | None
    decision: dict[str, Any] | None
    temperature: float


def unseen_rows(given: Sequence[tuple[BaseClassifier, Split]], source: str) -> np.ndarray:
    """One of each image that trained none of the models. Each has the images at its own size."""
    is_new = np.ones(total := len(given[0][1]), bool)
    for classifier, split in given:
        hashes = pixel_hashes(split.images)
        if (seen := classifier.seen) is None:
            _logger.warning(
                "This model does not record its training images. Give none of them here."
            )
        else:
            is_new &= ~is_among(split, seen, hashes)
    rows = np.flatnonzero(is_new)[np.sort(np.unique(hashes[is_new], return_index=True)[1])]
    if not len(rows):
        raise UserError(f"The model was trained on every image of {source}. Give other images.")
    if len(rows) < total:
        left_out = f"{total - len(rows):,} of {total:,}"
        _logger.warning("%s images are left out, as training images or as copies.", left_out)
    return rows


def typical_rows(split: Split, rows: np.ndarray) -> np.ndarray:
    """Those of the rows whose images were drawn at random and labelled by a person."""
    if split.label_origins is None:
        return rows
    if 0 < len(typical := rows[split.label_origins[rows] == LabelOrigin.RANDOM]) < len(rows):
        _logger.warning(
            f"Only the {len(typical):,} of {len(rows):,} labels with the origin random are used."
        )
    return typical


def score_models(
    models: Sequence[epath.PathLike], source: str, data_keys: Mapping[str, Any] = {}
) -> list[Scored]:
    """On the same images. `data_keys` are further keys of a config's `data` section."""
    classifiers = [open_classifier(model) for model in models]
    known = [name for classifier in classifiers for name in classifier.class_names]
    keys = {"find_shots": any(c.has_backbone for c in classifiers), **data_keys, "source": source}
    names = [
        (*c.class_names, *dict.fromkeys(n for n in known if n not in c.class_names))
        for c in classifiers
    ]
    # The images are the same for every model, so one search for shots serves all.
    splits = [
        load_labelled(keys | {"find_shots": False} if n else keys, classifier.preprocessing, own)
        for n, (classifier, own) in enumerate(zip(classifiers, names, strict=True))
    ]
    rows = unseen_rows(list(zip(classifiers, splits, strict=True)), source)
    if len(typical := typical_rows(splits[0], rows)):
        rows = typical
    else:
        _logger.warning("No label has the origin random, so ordinary images will score otherwise.")
    groups = None if (every := groups_of(splits[:1])) is None else every[rows]
    return [
        _scored(str(model), classifier, own, split, rows, groups)
        for model, classifier, own, split in zip(models, classifiers, names, splits, strict=True)
    ]


def _scored(
    name: str,
    classifier: BaseClassifier,
    class_names: tuple[str, ...],
    split: Split,
    rows: np.ndarray,
    groups: np.ndarray | None,
) -> Scored:
    _logger.info("Predicting %s images with %s.", f"{len(rows):,}", name)
    classifier.share_features()
    images = split.images.select(rows)
    logits, familiarity = classifier.logits_and_familiarity(images)
    raw = Predictions(logits).grouped(groups)
    unknown = ((0, 0), (0, len(class_names) - raw.classes))
    soft = None if split.soft_labels is None else split.soft_labels[rows]
    probabilities = np.pad(raw.pooled(classifier.temperature), unknown)
    predictions = Predictions.from_probs(probabilities, split.labels[rows], soft_labels=soft)
    answers = entry = None
    if decision := classifier.decision:
        answers = decision.answer(raw, familiarity)
        if len(class_names) == raw.classes:
            entry = judge(decision, answers, predictions.drawn_labels(), groups)
    files = [(split.names or ())[row] for row in rows]
    return Scored(
        name,
        class_names,
        predictions.grouped(groups),
        images,
        files,
        answers,
        entry,
        classifier.temperature,
    )
