"""`omada audit`: likely wrong labels, near copies and outliers in a run's data."""

import argparse
import itertools
import json
import logging
from collections.abc import Sequence

from etils import epath

from omada_jax.storage import outputs

_SHOWN = 10
_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    # These load JAX, which --help does not need.
    from omada_jax.audit import audit_run, pages
    from omada_jax.runs.run import Run

    run = Run(options.run)
    folder = outputs.absolute(options.out) if options.out else run.workdir
    outputs.check_output(folder / "audit.html", lambda _: True)
    found = audit_run(run, run.dataset(options.data))
    page, table = _write(folder, pages.audit_page(found), "\ufeff" + pages.audit_csv(found))
    if options.json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        print(f"{found}\n\nThe likeliest wrong labels:")
        for each in found.label_suspects[:_SHOWN]:
            print("  {score:.3f}  {file!r}: {given!r} → {suggested!r}".format(**each))
    if found.applied:
        _logger.info(
            f"\nThe run's {len(found.applied):,} earlier corrections are the CSV's last rows, so "
            "it takes the place of the earlier one."
        )
    _logger.info(
        "\nTo check them with large pictures, run `omada review %s`. Or look at %s, and where you "
        "agree with a suggestion, set its action in %s to relabel or exclude. Then add one of "
        "these to the run's command, with a new --workdir if it has one:\n"
        "  --config.data.corrections=%s\n"
        "  --config.data.exclude=%s    (leaves out, and relabels nothing)",
        *(table, page, table, table, table),
    )
    return 0


def _write(folder: epath.Path, page: str, table: str) -> list[epath.Path]:
    """As audit-2 and so on if a file there differs, since it may hold a person's decisions."""
    for number in itertools.count(1):
        stem = f"audit-{number}" if number > 1 else "audit"
        texts = {folder / f"{stem}.html": page, folder / f"{stem}.csv": table}
        if all(not path.exists() or path.read_bytes() == t.encode() for path, t in texts.items()):
            break
    for path, text in texts.items():
        outputs.write_text(path, text)
    return list(texts)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada audit",
        description="List likely wrong labels, near copies and outliers, as audit.html and "
        "audit.csv. It never changes your files.",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder of a run")
    add("--json", action="store_true", help="print all the findings as JSON")
    add("--out", metavar="DIR", help="where to write (default: the run's folder)")
    add("--data", metavar="SOURCE", help="where the run's images are now, if they have moved")
    return parser
