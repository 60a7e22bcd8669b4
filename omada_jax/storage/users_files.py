"""Opening the tables and archives that users bring. This loads no JAX, and unpickles nothing."""

import codecs
import contextlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from omada_jax.errors import UserError

DELIMITERS = ",;\t|"
# A title and a few notes may come before a table's header.
HEADER_WITHIN = 30


def open_text(path: Path, newline: str | None = None) -> TextIO:
    """UTF-8, or UTF-16 with a byte-order mark."""
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig", newline=newline)


@contextlib.contextmanager
def open_npz(
    path: Path, called: str, example: str
) -> Iterator[tuple[list[str], Callable[[str], np.ndarray]]]:
    """Yields the arrays' names and their reader. `called` names the file in messages."""

    def read(name: str) -> np.ndarray:
        try:
            return np.asarray(archive[name])
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            if "pickle" in str(error):
                raise UserError(
                    f"{name} in {called} holds pickled Python objects, which are never unpickled "
                    "because they can run code.\nSave text with .astype(str), or as numbers."
                ) from error
            raise UserError(f"{name} in {called} is damaged ({error}).\nSave it again.") from error

    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except zipfile.BadZipFile as error:
            raise UserError(f"{called} is not a whole .npz file.\nSave it as: {example}") from error
        yield archive.files, read
