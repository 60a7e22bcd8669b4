"""`omada predict`: labels and calibrated probabilities for image files."""

import argparse
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.decision.rule import check_spot_share
from omada_jax.errors import UserError
from omada_jax.storage import outputs, resumable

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
    check_spot_share(options.spot_check)
    if not options.decide and (options.adapt or options.spot_check or options.strangers):
        raise UserError("--adapt, --spot-check and --strangers act on the decision. Add --decide.")
    # These load JAX, which --help does not need.
    from omada_jax.bundle import open_classifier, strangers
    from omada_jax.bundle.streaming import stream_labels
    from omada_jax.data.sources.image_files import list_each_once
    from omada_jax.reports.answers import is_unedited, shares_text

    classifier = open_classifier(options.model, options.decide)
    classifier.share_features()

    def check_output() -> None:
        if options.out:
            outputs.check_output(
                options.out, lambda path: is_unedited(path, classifier.decision), options.force
            )

    check_output()
    if options.strangers:
        strangers.check(classifier, options.strangers, options.force, options.out)
    paths = list_each_once(options.images)
    with _destination(options.out) as add:
        how = (options.abstain_below, options.decide, options.adapt, options.spot_check)
        totals, readable, adaptation = stream_labels(classifier, paths, add, *how)
        check_output()  # Someone may have begun to edit the earlier table in the meantime.
    if not totals.rows:
        raise UserError("No image could be read. Give image files, such as PNG or JPEG.")

    if options.out:
        logger.info("Wrote %s, with %d of %d images.", options.out, totals.rows, len(paths))
    if adaptation:
        for warning in totals.warnings(adaptation.decision):
            logger.warning("%s", warning)
        if not totals.familiarity:
            logger.warning(
                "This model cannot tell unfamiliar images. Use `omada calibrate --data`."
            )
        if adaptation.shares is not None:
            logger.info("%s", shares_text(classifier.class_names, totals.rows, *adaptation[1:]))
        logger.info("%s", totals.text())
    if options.strangers:
        logger.info("%s", strangers.write(classifier, readable, totals, options.strangers))
    if options.abstain_below:
        logger.info("Abstained on %d of %d.", totals.abstained, totals.rows)
    if totals.rows < len(paths) and not options.skip_unreadable:
        raise UserError(
            f"{len(paths) - totals.rows} of {len(paths)} files could not be read, and have no row. "
            "Replace or remove them, or add --skip-unreadable."
        )
    return 0


def _destination(out: str | None) -> AbstractContextManager[resumable.Add]:
    if out and outputs.is_on_disk(out):
        return resumable.in_parts(Path(out).expanduser())
    return resumable.straight_to(file_flags.text_output(out))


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
    file_flags.add_batch_flags(parser)
    add(
        "--strangers",
        type=Path,
        metavar="PAGE.html",
        help="show the least familiar images in clusters, with a CSV beside it to name them in",
    )
    file_flags.add_force_flag(parser)
    return parser
