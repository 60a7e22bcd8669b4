"""Labels for image files, as CSV text."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omada_jax.classifier.base import BaseClassifier
from omada_jax.data import read_image
from omada_jax.data.images.pictures import UnreadableImage, header
from omada_jax.decision import Answers, Decision
from omada_jax.evaluation import Predictions
from omada_jax.reports.answers import answers_csv

# Only this many images are in memory at a time.
_FILES_AT_ONCE = 512
# A large photograph takes a hundred megabytes while it is decoded.
_READERS = 4
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Labels:
    """`csv` starts with `header`. `unreadable` gives the reason for each file that has no row."""

    csv: str = ""
    rows: int = 0
    abstained: int = 0
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)
    answers: Answers | None = None
    header: str = ""


def batches(paths: Sequence[Path]) -> Iterator[Sequence[Path]]:
    return (paths[start : start + _FILES_AT_ONCE] for start in range(0, len(paths), _FILES_AT_ONCE))


class Scores(NamedTuple):
    """For the files that could be read. `unreadable` gives the reason for each of the others."""

    paths: list[Path]
    unreadable: dict[Path, str]
    logits: np.ndarray | None = None
    familiarity: np.ndarray | None = None


def label_files(
    classifier: BaseClassifier,
    paths: Sequence[Path],
    abstain_below: float = 0,
    decide: bool = False,
) -> Labels:
    """One row for each readable file. Below the threshold, its label is empty."""
    decision = classifier.require_decision() if decide else None
    return labels_of(classifier, score_files(classifier, paths, decide), decision, abstain_below)


def score_files(classifier: BaseClassifier, paths: Sequence[Path], decide: bool) -> Scores:
    def read(path: Path) -> np.ndarray | str:
        try:
            image = read_image(path, classifier.preprocessing)
            if header(path)[3]:
                _logger.warning("%s has several pages or frames; only the first is read.", path)
            return image
        except UnreadableImage as error:
            return error.reason

    logits, scores = [], []
    unreadable: dict[Path, str] = {}
    with ThreadPoolExecutor(_READERS) as pool:
        for batch in batches(paths):
            results = list(zip(batch, pool.map(read, batch), strict=True))
            unreadable |= {path: why for path, why in results if isinstance(why, str)}
            if images := [image for _, image in results if not isinstance(image, str)]:
                if decide:
                    own, familiarity = classifier.logits_and_familiarity(np.stack(images))
                    scores += [] if familiarity is None else [familiarity]
                else:
                    own = classifier.logits(np.stack(images))
                logits.append(own)
    return Scores(
        [path for path in paths if path not in unreadable],
        unreadable,
        np.concatenate(logits, axis=1) if logits else None,
        np.concatenate(scores) if scores else None,
    )


def labels_of(
    classifier: BaseClassifier,
    scores: Scores,
    decision: Decision | None,
    abstain_below: float = 0,
    spot_check: float = 0,
) -> Labels:
    labels = Labels(rows=len(scores.paths), unreadable=scores.unreadable)
    if scores.logits is None:
        return labels
    predictions = Predictions(scores.logits)
    probabilities = predictions.pooled(classifier.temperature)
    if decision:
        labels.answers = decision.answer(predictions, scores.familiarity).spot_checked(spot_check)
        probabilities = labels.answers.probabilities
    labels.header, *rows = answers_csv(
        scores.paths, classifier.class_names, probabilities, labels.answers, abstain_below
    )
    labels.csv = "".join([labels.header, *rows])
    labels.abstained = sum(float(f"{top:.7g}") < abstain_below for top in probabilities.max(axis=1))
    return labels
