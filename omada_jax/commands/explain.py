"""`omada explain`: where a model looked, and the training images most alike."""

import argparse
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.errors import UserError
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    # These load JAX, which --help does not need.
    from omada_jax.bundle import explaining
    from omada_jax.data.sources.image_files import list_each_once
    from omada_jax.reports.pictures import is_page

    paths = list_each_once(options.images)
    if len(paths) > explaining.MOST_IMAGES:
        raise UserError(
            f"These are {len(paths):,} images, and a page explains at most "
            f"{explaining.MOST_IMAGES}. Name fewer."
        )
    is_ours = functools.partial(is_page, kind=explaining.PAGE_KIND)
    outputs.check_output(options.out, is_ours, options.force, paths)
    page, unreadable = explaining.explain(options.model, paths, options.data)
    outputs.write_text(options.out, page)
    for path, reason in unreadable.items():
        _logger.warning("Cannot read %s: %s.", path, reason)
    _logger.info(
        "Wrote %s, with %d of %d images.", options.out, len(paths) - len(unreadable), len(paths)
    )
    return int(bool(unreadable))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada explain",
        description="Write a page that shows, for each image, the model's answer, where it found "
        "the evidence, and the most similar training images.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="the folder of a run, or a bundle")
    add("images", nargs="+", metavar="IMAGES", help="image files, or folders searched at any depth")
    add(
        "--out",
        type=Path,
        default="explain.html",
        metavar="PAGE.html",
        help="default: explain.html",
    )
    add(
        "--data", default="", metavar="SOURCE", help="the training images, for a bundle or if moved"
    )
    file_flags.add_force_flag(parser)
    return parser
