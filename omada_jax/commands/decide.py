"""`omada decide`: applies a decision to any model's predictions."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.decision import load_decision
from omada_jax.decision.adapting import kept_rows_of
from omada_jax.decision.rule import check_spot_share
from omada_jax.errors import UserError
from omada_jax.evaluation.input_warnings import input_warnings
from omada_jax.evaluation.readers.files import read_predictions
from omada_jax.reports.answers import answers_csv, is_unedited, shares_text, tally
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    check_spot_share(options.spot_check)
    decision = load_decision(options.decision)
    if options.adapt:
        kept_rows_of(decision)  # Fails now, if it has none.
    if options.out:
        inputs = [options.decision, options.scores]
        outputs.check_output(
            options.out, lambda path: is_unedited(path, decision), options.force, inputs
        )
    classes = len(decision.class_names)
    given = read_predictions(options.scores, kind=options.kind, labelled=False, classes=classes)
    try:
        answers = decision.answer(
            given.predictions, class_names=given.class_names, adapt=options.adapt
        )
    except UserError as error:
        raise UserError(f"{options.scores}: {error}") from None
    answers = answers.spot_checked(options.spot_check)
    rows = answers_csv(given.row_names, decision.class_names, answers.probabilities, answers)
    file_flags.write_csv(options.out, rows)
    for warning in filter(
        None, [*input_warnings(given.predictions, "given"), *decision.warnings, answers.shift]
    ):
        _logger.warning("%s", warning)
    if answers.class_shares is not None:
        found = (answers.class_shares, answers.class_share_intervals, answers.adapted)
        _logger.info("%s", shares_text(decision.class_names, len(answers.labels), *found))
    _logger.info("%s%s", f"Wrote {options.out}. " * bool(options.out), tally(answers))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada decide",
        description="Say for each prediction whether to accept it or have it reviewed. The CSV has "
        "label, confidence, action and set, then each class's calibrated probability.",
    )
    add = parser.add_argument
    add("decision", type=Path, metavar="DECISION", help="what `omada calibrate` wrote")
    add("scores", type=Path, metavar="SCORES", help="an .npz or a CSV; it needs no labels")
    add("--out", metavar="FILE.csv", help="where to write (default: standard output)")
    file_flags.add_file_flags(parser, labelled=False)
    file_flags.add_batch_flags(parser)
    file_flags.add_force_flag(parser)
    return parser
