"""`omada calibrate`: fits a decision to held-out predictions, or anew to a model's new images."""

import argparse
import contextlib
import logging
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omada_jax.commands import file_flags
from omada_jax.decision import Answers, Decision, fitting, load_decision
from omada_jax.decision.calibrators import CALIBRATORS
from omada_jax.decision.request import make_request
from omada_jax.errors import UserError
from omada_jax.evaluation.declared import names_of_classes
from omada_jax.evaluation.readers.files import read_predictions
from omada_jax.storage import outputs

_PROMISES = (
    "target_error",
    "coverage",
    "per_class",
    "strict_coverage",
    "max_miss",
    "costs",
    "class_error",
)
_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    asked = {name: getattr(options, name) for name in (*_PROMISES, "risk", "calibrator")}
    asked = {name: value for name, value in asked.items() if value is not None}
    decision, answers = (_for_images if options.data else _for_file)(options, asked)
    print(decision.to_json().rstrip() if options.json else _as_text(decision, answers))
    if options.out:
        _logger.info("Wrote %s", options.out)
    return 0


def _for_file(options: argparse.Namespace, asked: dict[str, Any]) -> tuple[Decision, Answers]:
    if options.source.is_dir():
        raise UserError(
            f"{options.source} is a folder. For a run or a bundle, add --data with labelled "
            "images; or else name a file, such as a run's predictions/validation.npz."
        )
    file_flags.refuse_groups_of_images(options)
    if options.out:
        inputs = [options.source, options.costs]
        outputs.check_output(options.out, _is_decision, options.force, inputs)
    given = read_predictions(
        options.source,
        kind=options.kind,
        label_column=options.label_column,
        group_column=options.group_column,
    )
    held_out = given.predictions
    request = make_request(names_of_classes(given.class_names, held_out.classes), **asked)
    decision = fitting.fit_and_warn(held_out, request)
    if options.out:
        with file_flags.text_output(options.out) as write:
            write(decision.to_json())
    return decision, decision.answer(held_out)


def _for_images(options: argparse.Namespace, asked: dict[str, Any]) -> tuple[Decision, Answers]:
    if not options.out:
        raise UserError("With --data, give --out a folder for the new bundle.")
    from omada_jax.bundle.recalibration import recalibrate  # Loads JAX.

    keys = file_flags.data_keys(options)
    return recalibrate(options.source, options.data, options.out, asked, keys)


def _is_decision(path: Path) -> bool:
    # One in a run or a bundle goes with the files beside it.
    if not any(path.with_name(name).exists() for name in ("bundle.json", "familiarity.npz")):
        with contextlib.suppress(UserError):
            return bool(load_decision(path))
    return False


def _as_text(decision: Decision, answers: Answers) -> str:
    use = f"Of rows like these, about {answers.accepted.mean():.1%} will be accepted"
    if decision.accept_from:
        use += f", from a confidence of {decision.accept_from}"
    if decision.set_from is not None:
        use += f", and a set will have {answers.sets.sum(axis=1).mean():.2f} classes"
    lines = [
        f"{len(answers.labels):,} rows of {len(decision.class_names):,} classes. Calibrator: "
        f"{decision.calibrator.kind}.",
        *(promise.text for promise in decision.promises),
        f"{use}.",
    ]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada calibrate",
        description="Fit a decision that keeps a promise, on labelled data that the model did not "
        "train on. With no promise named: 5% errors, and sets with 95% coverage.",
    )
    add = parser.add_argument
    add("source", type=Path, metavar="HELD_OUT", help="a file that `score` reads; or a model")
    add("--data", metavar="SOURCE", help="labelled images, if HELD_OUT is a run or a bundle")
    add("--out", metavar="OUT", help="decision.json; with --data, the folder of a new bundle")
    add("--json", action="store_true", help="print the decision as JSON")
    add("--calibrator", choices=("auto", *CALIBRATORS), help="default: by cross-validation")
    file_flags.add_file_flags(parser)
    file_flags.add_force_flag(parser)
    file_flags.add_group_flags(parser)
    add = parser.add_argument_group("promises").add_argument
    add("--target-error", type=float, metavar="RATE", help="of accepted answers, at most")
    add(
        "--class-error",
        action="append",
        metavar="[CLASS=]RATE",
        help="of the accepted answers that name a class; may be repeated",
    )
    add("--risk", type=float, metavar="CHANCE", help="that a promise fails (default: 0.1)")
    add("--max-miss", action="append", metavar="CLASS=RATE", help="of one class; may be repeated")
    add("--coverage", type=float, metavar="SHARE", help="of sets that hold the true class")
    for flag, meaning in (("per-class", "for each class"), ("strict-coverage", "at --risk")):
        add(f"--{flag}", action="store_true", default=None, help=f"promise the coverage {meaning}")
    add("--costs", metavar="FILE", help="a row for each true class, a column for each answer")
    return parser
