"""The flags that `score`, `calibrate`, `decide` and `predict` share, and their CSV output."""

import argparse
import sys
from collections.abc import Iterable

from omada_jax.storage import outputs


def add_file_flags(parser: argparse.ArgumentParser, labelled: bool = True) -> None:
    add = parser.add_argument
    add("--kind", choices=("logits", "probs"), help="what the scores are, if a file does not say")
    if labelled:
        add("--label-column", metavar="NAME", help="the CSV column that holds the true class")


def add_force_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="overwrite a file that this command did not write"
    )


def write_csv(out: str | None, parts: Iterable[str]) -> None:
    """To standard output, unless there is a file."""
    if not out:
        sys.stdout.writelines(parts)
        return
    with outputs.writing(outputs.absolute(out)) as file:
        file.writelines(part.encode() for part in parts)
