"""`omada score`: the metrics and the report for any model's predictions."""

import argparse
import json
import logging
import textwrap
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.evaluation.readers.files import PredictionFile, read_predictions
from omada_jax.evaluation.summary import BOOTSTRAP_LIMIT, RESAMPLES, flattened, summarise
from omada_jax.reports import ReportInputs, render_report
from omada_jax.reports.inputs import check_target_error
from omada_jax.reports.verdict.verdict_text import verdict_text
from omada_jax.storage import outputs

__all__ = ["main"]

logger = logging.getLogger(__name__)

_FORMATS = """\
    An .npz holds `labels` and either `logits` or `probs`, as [rows, classes] or, for an
    ensemble, [members, rows, classes]. A CSV has a column `label` and one for each class:

        label,prob_cat,prob_dog          label,logit_0,logit_1
        cat,0.9,0.1                      0,2.2,-0.4
    """


def main(argv: Sequence[str]) -> int:
    """Prints the metrics, and writes the report if asked to."""
    options = _parser().parse_args(argv)
    check_target_error(options.target_error)
    if options.report:
        sources = [options.file, options.validation, options.ood]
        outputs.check_output(options.report, _is_report, options.force, sources)
    test = _read(options.file, options)
    validation = ood = None
    if options.validation:
        validation = _read(options.validation, options, test).predictions
    if options.ood:
        ood = _read(options.ood, options, test, labelled=False).predictions

    summary = summarise(
        test.predictions, validation, ood, options.bins, options.bootstrap, options.seed
    )
    if options.validation and options.validation.samefile(options.file):
        summary["warnings"].append(
            "The validation file is the test file, so the scaled figures are too good. "
            "Fit the temperature on other data."
        )
    for warning in summary["warnings"]:
        logger.warning("%s", warning)
    if options.bootstrap is None and not summary["intervals"]:
        logger.info("Intervals take minutes at this size. Add --bootstrap %d for them.", RESAMPLES)

    inputs = ReportInputs(
        title=options.file.name,
        metrics=summary,
        test=test.predictions,
        validation=validation,
        ood=ood,
        class_names=test.class_names,
        test_names=test.row_names,
        settings={
            name: getattr(options, name)
            for name in ("file", "validation", "ood", "bins", "seed")
            if getattr(options, name) is not None
        },
        target_error=options.target_error,
        bins=options.bins,
    )
    print(json.dumps(flattened(summary), indent=2) if options.json else verdict_text(inputs))
    if options.report:
        outputs.write_text(options.report, render_report(inputs))
        logger.info("Wrote %s", options.report)
    return 0


def _read(
    path: Path,
    options: argparse.Namespace,
    test: PredictionFile | None = None,
    labelled: bool = True,
) -> PredictionFile:
    return read_predictions(
        path,
        kind=options.kind,
        label_column=options.label_column,
        labelled=labelled,
        group_column=options.group_column if labelled else None,
        class_order=test.class_names if test else None,
        classes=test.predictions.classes if test and not labelled else None,
    )


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<p class="kind">Calibration report</p>' in file.read(1 << 16)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada score",
        description="Measure the accuracy and calibration of any model's predictions.",
        epilog=textwrap.dedent(_FORMATS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="test predictions: an .npz or a CSV")
    add("--validation", type=Path, metavar="FILE", help="predictions to fit a temperature on")
    add(
        "--ood", type=Path, metavar="FILE", help="out-of-distribution predictions; no labels needed"
    )
    add("--json", action="store_true", help="print JSON instead of text")
    add("--report", type=Path, metavar="HTML", help="also write a self-contained page")
    add("--bins", type=int, default=15, metavar="N", help="bins of ECE and ACE (default: 15)")
    add(
        "--target-error",
        type=float,
        default=0.05,
        metavar="RATE",
        help="error rate to find a confidence threshold for (default: 0.05)",
    )
    add(
        "--bootstrap",
        type=int,
        metavar="N",
        help=f"resamples for the intervals (default: {RESAMPLES}, or 0 when rows x classes "
        f"exceeds {BOOTSTRAP_LIMIT:,})",
    )
    add("--seed", type=int, default=0, metavar="N", help="seed of the resampling (default: 0)")
    file_flags.add_file_flags(parser)
    file_flags.add_force_flag(parser)
    return parser
