"""`omada predict`: labels and calibrated probabilities for image files."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from omada_jax.errors import UserError

__all__ = ["main"]

logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    """Writes a row for each readable image. Any other makes the status 1, unless allowed."""
    options = _parser().parse_args(argv)
    if not 0 <= options.abstain_below <= 1:
        raise UserError(
            f"--abstain-below is {options.abstain_below:g}. Give a fraction, such as 0.9."
        )
    # These load JAX, which --help does not need.
    from omada_jax.bundle import open_classifier
    from omada_jax.bundle.labelling import label_files
    from omada_jax.data import list_images
    from omada_jax.storage import files

    out = files.absolute(options.out) if options.out else None
    if out and files.is_local(out):
        _check_out(Path(out))
    classifier = open_classifier(options.model)
    paths = list(dict.fromkeys(path for given in options.images for path in list_images(given)))
    labels = label_files(classifier, paths, options.abstain_below)

    for path, reason in labels.unreadable.items():
        logger.warning("Cannot read %s: %s.", path, reason)
    if not labels.rows:
        raise UserError("No image could be read. Give image files, such as PNG or JPEG.")
    if out:
        files.write_bytes(out, labels.csv.encode())
        logger.info("Wrote %s, with %d of %d images.", out, labels.rows, len(paths))
    else:
        sys.stdout.write(labels.csv)
    if options.abstain_below:
        logger.info("Abstained on %d of %d.", labels.abstained, labels.rows)
    if labels.unreadable and not options.skip_unreadable:
        raise UserError(
            f"{len(labels.unreadable)} of {len(paths)} files could not be read, and have no row. "
            "Replace or remove them, or add --skip-unreadable."
        )
    return 0


def _check_out(out: Path) -> None:
    """Finds now what would otherwise fail after all the work."""
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file, such as {out / 'labels.csv'}.")
    if out.exists() and out.suffix.lower() != ".csv":
        raise UserError(f"{out} exists and is not a .csv file. Give --out another name.")
    above = next(parent for parent in out.parents if parent.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise UserError(f"Cannot write in {above}. Give --out another place.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada predict",
        description="Label images, preparing them as training did. The CSV has one row an image: "
        "file, label, confidence, then each class's calibrated probability.",
    )
    add = parser.add_argument
    add("model", metavar="DIR_OR_BUNDLE", help="the folder of a run, or a bundle")
    add("images", nargs="+", metavar="IMAGES", help="image files, or folders searched at any depth")
    add("--out", metavar="FILE.csv", help="where to write (default: standard output)")
    add(
        "--abstain-below",
        type=float,
        default=0.0,
        metavar="CONFIDENCE",
        help="leave the label empty when the confidence is below this fraction",
    )
    add("--skip-unreadable", action="store_true", help="succeed even if some files cannot be read")
    return parser
