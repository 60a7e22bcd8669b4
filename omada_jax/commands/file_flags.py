"""The flags that the commands for finished models share, and their CSV output."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from omada_jax.errors import UserError
from omada_jax.storage import outputs

_GROUPS_OF_IMAGES = ("group_folders", "group_pattern", "groups_by_class")


def add_file_flags(parser: argparse.ArgumentParser, labelled: bool = True) -> None:
    add = parser.add_argument
    add("--kind", choices=("logits", "probs"), help="what the scores are, if a file does not say")
    if labelled:
        add_label_flags(parser)


def add_label_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--label-column", metavar="NAME", help="the CSV column that holds the true class")
    add("--group-column", metavar="NAME", help="the column that rows of one object share")


def add_group_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "groups of images that show one object, with --data"
    ).add_argument
    add("--group-folders", metavar="LAYOUT", help="class/group or group/class")
    add("--group-pattern", metavar="PATTERN", help="in file names, such as '{group}_*'")
    add("--groups-by-class", action="store_true", help="a name means another object in each class")
    add("--no-shots", action="store_true", help="do not search the images for shots of one object")


def data_keys(options: argparse.Namespace) -> dict[str, Any]:
    """The label and group flags, as keys of a config's `data` section."""
    names = ("label_column", "group_column", *_GROUPS_OF_IMAGES)
    keys = {name: getattr(options, name) for name in names}
    return keys | ({"find_shots": False} if options.no_shots else {})


def refuse_groups_of_images(options: argparse.Namespace) -> None:
    if any(getattr(options, key) for key in _GROUPS_OF_IMAGES):
        raise UserError(
            "Groups by folder, pattern or class are for images, which --data names. For a file of "
            "predictions, use --group-column."
        )


def add_batch_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapt",
        action="store_true",
        help="estimate this batch's mix of classes, and set probabilities and thresholds for it",
    )
    add_spot_check_flag(parser)


def add_spot_check_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spot-check",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="give this random share of the accepted answers the action `check`",
    )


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
