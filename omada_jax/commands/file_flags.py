"""The flags that `score`, `calibrate`, `decide` and `predict` share, and their CSV output."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator

from omada_jax.storage import outputs


def add_file_flags(parser: argparse.ArgumentParser, labelled: bool = True) -> None:
    add = parser.add_argument
    add("--kind", choices=("logits", "probs"), help="what the scores are, if a file does not say")
    if labelled:
        add("--label-column", metavar="NAME", help="the CSV column that holds the true class")
        add("--group-column", metavar="NAME", help="the column that rows of one object share")


def add_force_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="overwrite a file that is not our own unedited output"
    )


@contextlib.contextmanager
def text_output(out: str | None) -> Iterator[Callable[[str], object]]:
    """Yields what writes to standard output, unless there is a file."""
    if not out:
        yield sys.stdout.write
        return
    with outputs.writing(outputs.absolute(out), editable=True) as file:
        yield lambda text: file.write(text.encode())


def write_csv(out: str | None, parts: Iterable[str]) -> None:
    with text_output(out) as write:
        for part in parts:
            write(part)
