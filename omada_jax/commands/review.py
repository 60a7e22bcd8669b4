"""`omada review`: the page on which a person checks an audit, answers, spot checks or strangers."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import filelock

from omada_jax.commands import audit, file_flags, web
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.tables.own_tables import origins_in
from omada_jax.errors import Busy, UserError
from omada_jax.labelling import classes, label_studio
from omada_jax.labelling.page.messages import Edit
from omada_jax.labelling.review import one_file
from omada_jax.labelling.review.desk import ReviewDesk
from omada_jax.labelling.review.table import ReviewedTable
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    out = options.out and options.out.expanduser()
    if options.limit is not None and (options.limit < 1 or not out):
        parser.error("--limit goes with --out, and is 1 or more")
    if out and out.suffix.lower() not in (".html", ".htm", ".json"):
        parser.error("--out ends in .html for a page, or in .json for Label Studio")
    table = ReviewedTable(_table_of(options.table.expanduser(), options.data), options.data)
    named = classes.parsed(options.classes)
    if out and not options.answers:
        _write(ReviewDesk(table, named), out, options.limit, options.force)
        return 0
    with _locked(table.saved):
        desk = ReviewDesk(table, named)
        for path in options.answers:
            desk.edit(Edit(answers=(found := table.answers_from(path.expanduser()))))
            _logger.info(f"Took {len(found):,} answers from {path}.")
        if out:
            _write(desk, out, options.limit, options.force)
        elif not table.questions:
            _logger.info("%s has nothing to review.", table.kind.sheet.path)
        elif not options.answers:
            from omada_jax.labelling.page.app import make_app

            with web.listening_for_page(options.port) as listener:
                _logger.info(f"{len(table.questions):,} photos. The answers go to {table.saved}.")
                web.run_page(make_app(desk), listener, not options.no_browser)
        if table.saved.exists():
            _logger.info("%s", "\n".join(desk.view(0).sentences))
    return 0


def _table_of(path: Path, data: str) -> Path:
    """A run's latest audit, which is made first if there is none."""
    if not path.is_dir():
        return path
    if not (path / "config.json").exists():
        raise UserError(
            f"{path} is a folder, but not that of a run.\nGive a run or a CSV. To label a folder "
            "of photos, use `omada label`."
        )
    if not (path / "audit.csv").exists():
        audit.main([str(path), *(["--data", data] if data else [])])
    found = (re.fullmatch(r"audit-?(\d*)\.csv", each.name) for each in path.iterdir())
    return path / max(filter(None, found), key=lambda match: int(match[1] or 1))[0]


def _locked(saved: Path) -> filelock.AcquireReturnProxy:
    try:
        with outputs.explained(saved):
            return filelock.FileLock(saved.with_name(f".{saved.name}.lock"), timeout=0).acquire()
    except UserError as error:
        if isinstance(error.__cause__, filelock.Timeout):
            raise Busy(f"Another `omada review` is writing {saved}. Stop it first.") from None
        raise


def _write(desk: ReviewDesk, out: Path, limit: int | None, force: bool) -> None:
    table, original = desk.table, desk.table.kind.sheet.path
    if not table.questions:
        raise UserError(f"{original} has nothing to review.")
    if label_studio.is_asked_for(out):
        label_studio.check(out, desk.classes, force, [original])
        steps = label_studio.write(out, _tasks(desk)[:limit], desk.classes)
        steps += f"\n  5. Run: omada review {original} --answers EXPORT.json"
    else:
        outputs.check_output(out, one_file.is_ours, force, [original])
        outputs.write_text(out, one_file.one_file(desk, limit))
        steps = (
            f"It holds the photos, and works in any browser. Its button saves {table.saved.name}. "
            f"Put that beside {original}, or add it to the answers so far with:\n"
            f"  omada review {original} --answers THAT_FILE"
        )
    _logger.info("Wrote %s. %s", out, steps)


def _tasks(desk: ReviewDesk) -> list[label_studio.Task]:
    """For the photos that have no answer yet."""
    tasks, origins = [], origins_in(desk.table.kind.sheet)
    for question_id, question in desk.table.questions.items():
        if not isinstance(path := desk.table.images.rows[question.row], str):
            raise UserError("These images are arrays, and Label Studio needs files. Use a page.")
        if desk.answers[question_id] is None:
            origin = origins[question.row] if origins else LabelOrigin.CHOSEN
            tasks.append(label_studio.Task(path, question.suggested, origin))
    return tasks


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada review",
        description="Check photos in the browser. The table stays as it is, and the answers go to "
        "NAME.reviewed.csv beside it, which `omada train` and `omada monitor` read.",
    )
    add = parser.add_argument
    add(
        "table",
        type=Path,
        metavar="CSV_OR_RUN",
        help="a run, for its audit; or a CSV from audit, predict, serve --keep, --strangers or "
        "suggest",
    )
    add(
        "--out",
        type=Path,
        metavar="PAGE.html",
        help="write one file that needs no server; or, ending in .json, tasks for Label Studio",
    )
    add("--limit", type=int, metavar="N", help="with --out: only the first N without an answer")
    add(
        "--answers",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="take the answers from a file that was sent back, or from Label Studio's export",
    )
    add("--classes", default="", metavar="A,B", help="further classes to offer")
    add("--data", default="", metavar="SOURCE", help="where the photos are, if they are not found")
    web.add_page_flags(parser)
    file_flags.add_force_flag(parser)
    return parser
