"""Whether a person has edited a table that we wrote, by a checksum in a hidden file beside it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etils import epath

_logger = logging.getLogger(__name__)


def checksum(path: epath.Path | Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_edited(path: Path) -> bool | None:
    """None if nothing is on record, as for a copy or for the output of release 0.3.0."""
    record = _record_of(path)
    if not (record.is_file() and path.is_file()):
        return None
    return record.read_bytes() != checksum(path).encode()


def is_as_written(path: Path) -> bool:
    """Whether it is on record as ours, and unchanged."""
    return is_edited(path) is False


@contextlib.contextmanager
def recording(path: Path) -> Iterator[None]:
    """Around the step that replaces a file. A break in between leaves no false record."""
    record = _record_of(path)
    record.unlink(missing_ok=True)
    yield
    record.write_bytes(checksum(path).encode())


def set_aside(path: epath.Path | Path) -> None:
    places = (path.with_name(f"edited-{number}-{path.name}") for number in itertools.count(1))
    os.replace(path, kept := next(place for place in places if not place.exists()))
    _logger.warning("%s had been changed, and is kept as %s.", path.name, kept.name)


def _record_of(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f".{path.name}.sha256")
