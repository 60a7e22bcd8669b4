"""A review as one HTML file with its pictures, for a colleague who has only a browser."""

import base64
import contextlib
import dataclasses
import hashlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from omada_jax.data.images.pictures import UnreadableImage
from omada_jax.errors import UserError
from omada_jax.labelling.page.document import document
from omada_jax.labelling.review.desk import ReviewDesk
from omada_jax.storage.csv_text import guarded

MOST_PHOTOS = 1000
_SIDE = 768
_logger = logging.getLogger(__name__)


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="omada-jax review">' in file.read(1 << 10)


def one_file(desk: ReviewDesk, limit: int | None = None) -> str:
    """With a `limit`, it has so many of the photos that have no answer yet."""
    table, ids = desk.table, list(desk.answers)
    if limit:
        ids = [each for each in ids if desk.answers[each] is None][:limit]
    if len(ids) > MOST_PHOTOS:
        raise UserError(
            f"There are {len(ids):,} photos to review, and one file holds at most {MOST_PHOTOS:,}."
            f"\nAdd --limit {MOST_PHOTOS} for the first that have no answer yet."
        )

    def picture(question_id: str) -> str:
        with contextlib.suppress(UnreadableImage):
            content = base64.b64encode(desk.picture(question_id, _SIDE)).decode()
            return f"data:image/jpeg;base64,{content}"
        _logger.warning("Cannot read %s.", table.names[table.questions[question_id].row])
        return "data:,"

    with ThreadPoolExecutor(joblib.cpu_count()) as readers:
        pictures = dict(zip(ids, readers.map(picture, ids), strict=True))
    pages = [own for page in desk.pages if (own := [each for each in page if each in pictures])]
    sentences = ["When you have finished, press Save the answers, and send back the file."]
    view = dataclasses.replace(desk.view(0), groups=(), sentences=sentences)
    rows = []
    for row, cells in table.rows.items():
        question_id, question = table.asked.get(row, (None, None))
        held = question.held if question else ""
        rows.append({"id": question_id, "held": held, "cells": list(map(guarded, cells))})
    review = {
        "view": dataclasses.asdict(view),
        "pages": [list(map(dataclasses.asdict, desk.groups(page))) for page in pages],
        "answers": desk.answers,
        "given": table.given,
        "file": table.saved.name,
        "titles": list(map(guarded, table.titles)),
        "columns": table.columns,
        "outcomes": table.kind.outcomes,
        "rows": rows,
    }
    key = hashlib.sha256(json.dumps(review).encode()).hexdigest()[:16]
    return document({"key": key, "review": review | {"pictures": pictures}})
