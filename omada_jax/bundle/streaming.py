"""Labels for any number of image files, written a batch at a time."""

import functools
import hashlib
import importlib.metadata
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from omada_jax.bundle.labelling import Scores, batches, labels_of, score_files
from omada_jax.classifier.base import BaseClassifier
from omada_jax.decision.adapting import Adaptation, adapted, kept_rows_of
from omada_jax.decision.answer_table import Totals, facts_of
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.evaluation import Predictions
from omada_jax.storage.resumable import Add, Part

_logger = logging.getLogger(__name__)


class Streamed(NamedTuple):
    """`adaptation` is the decision that was used, and the shares if it was to adapt."""

    totals: Totals
    readable: list[Path]
    adaptation: Adaptation | None


def stream_labels(
    classifier: BaseClassifier,
    paths: Sequence[Path],
    add: Add,
    abstain_below: float = 0,
    decide: bool = False,
    adapt: bool = False,
    spot_check: float = 0,
) -> Streamed:
    """`add` writes a batch's rows, or finds them written by a command that was killed.

    To `adapt`, all the files are scored before the first row is written.
    """
    adaptation = Adaptation(classifier.require_decision()) if decide else None
    scored: list[Scores] = []
    if adaptation and adapt:
        kept_rows_of(adaptation.decision)  # Fails now, if it has none.
        scored = [score_files(classifier, batch, decide) for batch in _with_progress(paths)]
        if logits := [own.logits for own in scored if own.logits is not None]:
            everyone = Predictions(np.concatenate(logits, axis=1))
            adaptation = adapted(adaptation.decision, log_probabilities(everyone))
    decision = adaptation.decision if adaptation else None
    totals, unreadable = Totals(), set()
    model = _fingerprint(classifier, decision and decision.to_json(), abstain_below, spot_check)

    def labelled(number: int, batch: Sequence[Path]) -> Part:
        scores = scored[number] if scored else score_files(classifier, batch, decide)
        labels = labels_of(classifier, scores, decision, abstain_below, spot_check)
        facts = facts_of(labels.answers) | {
            "abstained": int(labels.abstained),
            "unreadable": {str(path): reason for path, reason in labels.unreadable.items()},
        }
        return labels.csv.removeprefix(labels.header if totals.rows else ""), facts

    for number, batch in enumerate(_with_progress(paths)):
        key = hashlib.sha256(ascii([model, *map(_state, batch)]).encode()).hexdigest()
        facts = add(key, functools.partial(labelled, number, batch))
        for path, reason in facts["unreadable"].items():
            _logger.warning("Cannot read %s: %s.", path, reason)
            unreadable.add(path)
        totals.add(len(batch) - len(facts["unreadable"]), facts)
        totals.abstained += facts["abstained"]
    return Streamed(totals, [path for path in paths if str(path) not in unreadable], adaptation)


def _with_progress(paths: Sequence[Path]) -> Iterator[Sequence[Path]]:
    with tqdm(
        desc="Predicting", total=len(paths), unit="file", leave=False, delay=1, disable=None
    ) as bar:
        for batch in batches(paths):
            yield batch
            bar.update(len(batch))


def _fingerprint(classifier: BaseClassifier, *options: object) -> str:
    """Of everything that a row depends on, but for its file."""
    settings = [
        importlib.metadata.version("omada-jax"),
        classifier.fingerprint(),
        classifier.preprocessing.to_dict(),
        classifier.class_names,
        classifier.temperature,
        *options,
    ]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()


def _state(path: Path) -> tuple[object, ...]:
    """The time of the last change also shows a file that was replaced by an older one."""
    try:
        found = path.stat()
    except OSError:
        return (str(path),)
    return str(path), os.path.abspath(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns
