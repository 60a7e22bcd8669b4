"""`omada score`: the metrics and the report for any model's predictions."""

import argparse
import json
import logging
import textwrap
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.data.source import SPLITS
from omada_jax.errors import UserError
from omada_jax.evaluation.declared import names_of_classes
from omada_jax.evaluation.readers.files import PredictionFile, read_predictions
from omada_jax.evaluation.summary import BOOTSTRAP_LIMIT, RESAMPLES, flattened, summarise
from omada_jax.reports import ReportInputs, render_report
from omada_jax.reports.inputs import check_target_error
from omada_jax.reports.page import is_report
from omada_jax.reports.titles import title_of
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
        outputs.check_output(options.report, is_report, options.force, sources)
    inputs = _of_model(options) if options.data else _of_files(options)
    for warning in inputs.metrics["warnings"]:
        logger.warning("%s", warning)
    if options.bootstrap is None and not inputs.metrics["intervals"]:
        logger.info("Intervals take minutes at this size. Add --bootstrap %d for them.", RESAMPLES)
    as_json = json.dumps(flattened(dict(inputs.metrics)), indent=2)
    print(as_json if options.json else verdict_text(inputs))
    if options.report:
        outputs.write_text(options.report, render_report(inputs))
        logger.info("Wrote %s", options.report)
    return 0


def _of_model(options: argparse.Namespace) -> ReportInputs:
    if options.validation or options.ood or options.kind:
        raise UserError(
            "With --data, the model is measured with its own temperature and decision. Leave out "
            "--validation, --ood and --kind, which are for files of predictions."
        )
    from omada_jax.bundle.scoring import score_models  # Loads JAX.

    (scored,) = score_models([options.file], options.data, file_flags.data_keys(options))
    summary = summarise(
        scored.predictions, None, None, options.bins, options.bootstrap, options.seed
    )
    data = Path(options.data).absolute()
    return ReportInputs(
        title=title_of(data.parent.name if data.name in SPLITS else data.name, scored.class_names),
        subtitle=f"The model {options.file}, on {options.data}.",
        metrics=summary
        | {"applied_temperature": scored.temperature}
        | ({"decision": scored.decision} if scored.decision else {}),
        test=scored.predictions,
        class_names=scored.class_names,
        test_images=scored.images,
        test_names=scored.files,
        test_answers=scored.answers if scored.decision else None,
        target_error=options.target_error,
        bins=options.bins,
    )


def _of_files(options: argparse.Namespace) -> ReportInputs:
    if options.file.is_dir():
        raise UserError(
            f"{options.file} is a folder. For a run or a bundle, add --data with labelled images; "
            "or else name a file, such as a run's predictions/test.npz."
        )
    file_flags.refuse_groups_of_images(options)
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
    return ReportInputs(
        title=title_of(
            options.file.name, names_of_classes(test.class_names, test.predictions.classes)
        ),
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada score",
        description="Measure the accuracy and calibration of any model's predictions.",
        epilog=textwrap.dedent(_FORMATS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="predictions in an .npz or a CSV; or a model")
    add("--data", metavar="SOURCE", help="labelled images, if FILE is a run or a bundle")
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
    file_flags.add_group_flags(parser)
    file_flags.add_force_flag(parser)
    return parser
