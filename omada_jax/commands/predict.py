"""`omada predict`: labels and calibrated probabilities for image files."""

import argparse
import logging
from collections.abc import Sequence

from omada_jax.commands import file_flags
from omada_jax.errors import UserError
from omada_jax.storage import outputs

__all__ = ["main"]

logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    """Writes a row for each readable image. Any other makes the status 1, unless allowed."""
    options = _parser().parse_args(argv)
    if not 0 <= options.abstain_below <= 1:
        raise UserError(
            f"--abstain-below is {options.abstain_below:g}. Give a fraction, such as 0.9."
        )
    if options.decide and options.abstain_below:
        raise UserError("--decide has a threshold of its own. Leave out --abstain-below.")
    # These load JAX, which --help does not need.
    from omada_jax.bundle import open_classifier
    from omada_jax.bundle.labelling import label_files
    from omada_jax.data import list_images
    from omada_jax.reports.answers import is_unedited, tally

    if options.out:
        outputs.check_output(options.out, is_unedited, options.force)
    classifier = open_classifier(options.model, options.decide)
    paths = list(dict.fromkeys(path for given in options.images for path in list_images(given)))
    labels = label_files(classifier, paths, options.abstain_below, options.decide)

    for path, reason in labels.unreadable.items():
        logger.warning("Cannot read %s: %s.", path, reason)
    if not labels.rows:
        raise UserError("No image could be read. Give image files, such as PNG or JPEG.")
    file_flags.write_csv(options.out, [labels.csv])
    if options.out:
        logger.info("Wrote %s, with %d of %d images.", options.out, labels.rows, len(paths))
    if labels.answers and classifier.decision:
        for warning in filter(None, [*classifier.decision.warnings, labels.answers.shift]):
            logger.warning("%s", warning)
        if classifier.reference is None:
            logger.warning(
                "This model cannot tell unfamiliar images. Use `omada calibrate --data`."
            )
        logger.info("%s", tally(labels.answers))
    if options.abstain_below:
        logger.info("Abstained on %d of %d.", labels.abstained, labels.rows)
    if labels.unreadable and not options.skip_unreadable:
        raise UserError(
            f"{len(labels.unreadable)} of {len(paths)} files could not be read, and have no row. "
            "Replace or remove them, or add --skip-unreadable."
        )
    return 0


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
    add("--decide", action="store_true", help="add action, set and familiarity, by its decision")
    file_flags.add_force_flag(parser)
    return parser
