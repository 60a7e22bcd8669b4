"""`omada suggest`: the photos to label next, for scripts and other tools."""

import argparse
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags, labelling_flags
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.errors import UserError
from omada_jax.labelling import classes, label_file, label_studio
from omada_jax.labelling.outlook import target_of
from omada_jax.labelling.photos import POOL_SIZE, Photos
from omada_jax.labelling.snapshot import Asked, Snapshot
from omada_jax.labelling.suggesting import suggest
from omada_jax.storage import edits, outputs
from omada_jax.storage.csv_text import csv_text

_MOST = 2000
_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options, keys = labelling_flags.parse(_parser(), argv)
    if not 1 <= options.count <= _MOST:
        raise UserError(f"--count is {options.count}. Ask for 1 to {_MOST:,} photos at a time.")
    named, out = classes.parsed(options.classes), options.out and options.out.expanduser()
    settings = functools.cache(lambda: labelling_flags.settings_of(keys))
    snapshot = Snapshot(options.folder, keys)
    asked = snapshot.asked or Asked(settings().seed, *target_of(settings()))
    photos = Photos(options.folder, asked.seed)
    entries = label_file.read(options.labels, photos)

    def holds_nothing_new(path: Path) -> bool:
        return edits.is_as_written(path) or label_file.is_part_of(path, entries, photos)

    if for_studio := out and label_studio.is_asked_for(out):
        named = classes.with_added(named, sorted({e.label for e in entries.values()} - {""}))
        label_studio.check(out, named, options.force, options.labels)
    elif out:
        is_done = out.is_file() and holds_nothing_new(out)
        outputs.check_output(out, holds_nothing_new, options.force or is_done, options.labels)

    sizes = (options.count, options.pool or POOL_SIZE)
    batch, outlook = suggest(photos, entries, *sizes, asked, snapshot, settings)
    random = sum(each.origin == LabelOrigin.RANDOM for each in batch)
    if for_studio:
        tasks = [label_studio.Task(s.photo.path, s.suggested, s.origin) for s in batch]
        steps = label_studio.write(out, tasks, named) + "\n  5. Give the export to --labels."
    else:
        # Absolute paths hold in whatever table the rows are added to.
        rows = [(each.photo.path, "", each.suggested, each.origin.word) for each in batch]
        with file_flags.text_output(out and str(out)) as write:
            write(csv_text([("file", "label", "suggested", "origin"), *rows]))
        steps = "Fill in `label`, add the rows to your table of labels, and give that to --labels."
    if not batch:
        _logger.info("No photo is left to label.")
    elif out:
        _logger.info(f"Wrote {out}: {len(batch) - random:,} chosen and {random:,} random photos.")
        _logger.info("%s", steps)
    if any(entry.label for entry in entries.values()):
        _logger.info("%s", " ".join(outlook.sentences()))
        given = " ".join(map(str, options.labels))
        _logger.info("To train: omada train %s unlabelled:%s", given, options.folder)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada suggest",
        description="Choose the photos that would teach the model most, and mix in random ones, "
        "which calibrate its promise. The CSV has the columns file, label, suggested and origin.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--count", type=int, default=25, metavar="N", help="how many photos (default: 25)")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .csv, or a .json of tasks for Label Studio (default: standard output)",
    )
    file_flags.add_force_flag(parser)
    return parser
