"""A batch's least familiar images, in groups that look alike, for a person to name."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster import hierarchy

from omada_jax.classifier.base import BaseClassifier
from omada_jax.data import read_image
from omada_jax.decision.answer_table import Totals
from omada_jax.errors import UserError
from omada_jax.reports.page import render_template
from omada_jax.reports.pictures import is_page, thumbnail
from omada_jax.storage import edits, outputs
from omada_jax.storage.csv_text import csv_text

# An image is listed if it is less familiar than all but this share of the held-out ones.
_TAIL = 0.05
_MOST_LISTED, _MOST_TO_COMPARE = 2000, 100
# The mean cosine distance up to which two groups are joined, and the fewest images of a group.
_ALIKE, _FEWEST = 0.8, 3
_GROUPS_SHOWN, _SHOWN = 30, 24


def check(classifier: BaseClassifier, page: Path, force: bool, answers: str | None) -> None:
    if "familiar" not in classifier.require_decision().usual:
        raise UserError(
            "This model cannot tell unfamiliar images. Add that with "
            "`omada calibrate MODEL --data LABELLED_IMAGES --out BUNDLE`."
        )
    table = page.with_suffix(".csv")
    if page.suffix.lower() != ".html" or (answers and table.resolve() == Path(answers).resolve()):
        raise UserError(
            "--strangers names a page that ends in .html, and its CSV takes the same name. So give "
            "it another name than --out."
        )
    outputs.check_output(page, functools.partial(is_page, kind="Unfamiliar images"), force)
    outputs.check_output(table, edits.is_as_written, force)


def grouped(features: np.ndarray, familiarity: np.ndarray, usual: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, the largest and strangest first. `usual` are ordinary features."""
    if len(features) < _FEWEST:
        return []
    # What all of a set's photos have in common would make any two look alike.
    standard = (features - usual.mean(axis=0)) / (usual.std(axis=0) + 1e-3 * features.std() + 1e-9)
    units = standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-9)
    distances = np.maximum(1 - units @ units.T, 0)[np.triu_indices(len(units), 1)]
    numbers = hierarchy.fcluster(hierarchy.linkage(distances, "average"), _ALIKE, "distance")
    groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
    groups = [rows for rows in groups if len(rows) >= _FEWEST]
    return sorted(groups, key=lambda rows: (1 - 1 / familiarity[rows]).sum())


def low_rows(classifier: BaseClassifier, familiarity: np.ndarray) -> np.ndarray:
    """The least familiar first."""
    decision = classifier.require_decision()
    limit = max(
        np.quantile(decision.usual["familiar"].quantiles, _TAIL), decision.familiar_from or 0
    )
    return np.argsort(familiarity)[: min(np.count_nonzero(familiarity < limit), _MOST_LISTED)]


def write(classifier: BaseClassifier, paths: Sequence[Path], totals: Totals, page: Path) -> str:
    """`totals` are those of these files. Gives a sentence on what it wrote."""
    familiarity = np.array(totals.familiarity)
    rows, groups = low_rows(classifier, familiarity), []
    if len(rows):
        sample = np.random.default_rng(0).permutation(len(paths))[:_MOST_TO_COMPARE]
        features, usual = (classifier.embed([paths[row] for row in own]) for own in (rows, sample))
        groups = [rows[own] for own in grouped(features, familiarity[rows], usual)]
    rest = rows[~np.isin(rows, np.concatenate([[], *groups]))]
    numbered = [*enumerate(groups, 1), *([(None, rest)] if len(rest) else [])]
    taken_for = np.array(classifier.class_names, object)[np.array(totals.likeliest)]

    table = page.with_suffix(".csv")
    lines = [
        (os.path.abspath(paths[row]), None, number, taken_for[row], round(familiarity[row], 5))
        for number, own in numbered
        for row in own
    ]
    with outputs.writing(table, editable=True) as file:
        titles = ("file", "label", "cluster", "taken_for", "familiarity")
        file.write(csv_text([titles, *lines]).encode("utf-8-sig"))
    html = render_template(
        "strangers.html",
        total=len(paths),
        listed=len(rows),
        tail=_TAIL,
        table=table.name,
        groups=[
            (number, len(own), [(paths[row], taken_for[row]) for row in own[:_SHOWN]])
            for number, own in numbered
            if (number or 0) <= _GROUPS_SHOWN
        ],
        picture=lambda path: thumbnail(read_image(path, classifier.preprocessing), 160),
    )
    outputs.write_text(page, html)
    return (
        f"Wrote {page} and {table}: {len(rows):,} images, and {len(groups):,} clusters among them."
    )
