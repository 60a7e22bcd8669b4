"""Keeps the photos that a person should see, with a table of their answers for each day."""

import datetime
import logging
import os
import re
import secrets
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from omada_jax.decision.answer_table import answers_csv
from omada_jax.decision.rule import Answers
from omada_jax.errors import UserError

_LEAST_FREE = 500_000_000
_logger = logging.getLogger(__name__)


class Reviews:
    def __init__(self, folder: Path, class_names: Sequence[str]):
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise UserError(f"Cannot write in {folder}. Give --keep another folder.")
        self._folder, self._class_names, self._lock = folder, class_names, threading.Lock()
        # A server that is started again may have other classes, and so begins another table.
        self._started = f"{_now():%Y%m%dT%H%M%S}"

    def keep(self, given_name: str, photo: BinaryIO, answer: Answers) -> str | None:
        """Gives its path within the folder. If that fails, the photo is still answered."""
        now, stem = _now(), re.sub(r"[^A-Za-z0-9._-]+", "_", given_name)[-60:].rstrip(".")
        name = f"{answer.actions[0]}/{now:%Y%m%dT%H%M%S}-{secrets.token_hex(4)}-{stem}"
        path, table = self._folder / name, self._folder / f"{now:%Y-%m-%d}-from-{self._started}.csv"
        titles, row = answers_csv([name], self._class_names, answer.probabilities, answer)
        try:
            if shutil.disk_usage(self._folder).free < _LEAST_FREE:
                raise OSError("the disk is nearly full")
            path.parent.mkdir(exist_ok=True)
            photo.seek(0)
            with path.open("xb") as file:
                shutil.copyfileobj(photo, file)
            with self._lock, table.open("a", encoding="utf-8", newline="") as lines:
                lines.write(row if lines.tell() else titles + row)
        except OSError as error:
            _logger.warning("Could not keep %s: %s.", name, error)
            return None
        return name


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
