"""`omada monitor`: whether a promise still holds, from people's verdicts on spot checks."""

import argparse
import json
import logging
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omada_jax.commands import UNFIT_STATUS, file_flags
from omada_jax.decision import load_decision
from omada_jax.decision.monitor import Monitor
from omada_jax.decision.promises import Promise
from omada_jax.decision.spot_checks import read_spot_checks
from omada_jax.errors import UserError
from omada_jax.storage import edits, outputs

UNDECIDED_STATUS = 4
_MOST_CHARTED = 12
_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    decision = load_decision(options.model)
    promises = [p for p in decision.promises if p.made and p.kind in ("error", "class_error")]
    if options.target_error is not None:
        promises = [Promise("error", options.target_error, None, 0)]
    if not promises:
        raise UserError(
            "This decision promises no error rate, and spot checks can test nothing else. Name one "
            "with --target-error, or fit one with `omada calibrate --target-error`."
        )
    if options.chart:
        if options.chart.suffix.lower() != ".png":
            raise UserError(f"The chart is a PNG, so end {options.chart} in .png.")
        outputs.check_output(options.chart, edits.is_as_written, options.force)

    found = read_spot_checks(options.answers, decision.class_names)
    done = [check for check in found.checks if check.is_wrong is not None]
    if waiting := len(found.checks) - len(done):
        _logger.warning(
            f"{waiting:,} of {len(found.checks):,} spot checks have no verdict yet. Fill in "
            "`truth` for right answers too, or the error rate will seem too high."
        )
    if found.others:
        _logger.warning(
            f"{found.others:,} verdicts are left out, since their rows were not drawn at random. "
            "Only rows with the action `check` count."
        )
    watched = []
    for promise in promises:
        own = [c for c in done if promise.of_class in (None, decision.class_names[c.answer])]
        wrong = [bool(check.is_wrong) for check in own]
        # The promises share the risk, so that it is that of any false alarm.
        monitor = Monitor(promise.bound, options.risk / len(promises)).update(wrong)
        watched.append((promise, monitor, wrong, own))

    entries = [
        {
            "claim": promise.claim,
            "status": monitor.status,
            "target_error": promise.bound,
            "checks": monitor.checks,
            "errors": monitor.errors,
            "broken_at": monitor.broken_at,
            "broken_by": own[monitor.broken_at - 1].name if monitor.broken_at else None,
        }
        for promise, monitor, _, own in watched
    ]
    statuses = {entry["status"] for entry in entries}
    status = next(each for each in ("broken", "undecided", "holds") if each in statuses)
    summary = {"status": status, "broken": status == "broken", "checks": len(done)}
    summary |= {"errors": sum(bool(check.is_wrong) for check in done), "waiting": waiting}
    as_json = json.dumps(summary | {"risk": options.risk, "promises": entries}, indent=2)
    print(as_json if options.json else "\n".join(map(_as_text, entries)))
    if options.chart:
        from omada_jax.reports.figures.monitor_figure import monitor_figure

        worst = sorted(watched, key=lambda each: -max(each[1].evidence, default=0))[:_MOST_CHARTED]
        rows = [
            (p.of_class or "Accepted answers", monitor, wrong) for p, monitor, wrong, _ in worst
        ]
        with outputs.writing(options.chart, editable=True) as file:
            file.write(monitor_figure(rows))
        _logger.info("Wrote %s", options.chart)
    return {"broken": UNFIT_STATUS, "undecided": UNDECIDED_STATUS * options.strict}.get(status, 0)


def _as_text(entry: dict[str, Any]) -> str:
    seen = f"{entry['errors']:,} of {entry['checks']:,} checked answers were wrong"
    seen += f" ({entry['errors'] / entry['checks']:.1%})." if entry["checks"] else "."
    text = {
        "holds": "The promise holds: {claim}. {seen}",
        "undecided": "It cannot yet be told whether {claim}. {seen} Go on checking.",
        "broken": "The promise that {claim} is broken. {seen} The alarm sounded at check "
        "{broken_at} ({broken_by}). Label recent images, and calibrate or train again with them.",
    }[entry["status"]]
    return textwrap.fill(text.format(seen=seen, **entry), 100, subsequent_indent="  ")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada monitor",
        description="Say whether a promised error rate holds, is broken, or cannot yet be told. It "
        "reads the column `truth` in the rows whose action is `check`. Run it as often as you "
        f"like. The exit status is {UNFIT_STATUS} if the promise is broken.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="BUNDLE", help="a bundle, a run or a decision.json")
    add("answers", type=Path, nargs="+", metavar="ANSWERS.csv", help="tables, the oldest first")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--chart", type=Path, metavar="FILE.png", help="draw the checks over time")
    add("--target-error", type=float, metavar="RATE", help="watch this rate, and not the promised")
    add("--risk", type=float, default=0.1, metavar="CHANCE", help="of a false alarm (default: 0.1)")
    add("--strict", action="store_true", help=f"exit with {UNDECIDED_STATUS} if it cannot be told")
    file_flags.add_force_flag(parser)
    return parser
