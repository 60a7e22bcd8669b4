"""The command line of a bundle's predict.py."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from omada_jax.data.images.pictures import UnreadableImage
from omada_jax.data.images.preprocessing import read_image
from omada_jax.data.sources.image_files import list_each_once
from omada_jax.decision.answer_table import Totals, answers_csv, facts_of
from omada_jax.decision.rule import check_spot_share
from omada_jax.errors import UserError
from omada_jax.evaluation.pooling import log_pooled, softmax
from omada_jax.serving.onnx_model import OnnxModel
from omada_jax.storage.edits import is_as_written, recording

_FILES_AT_ONCE = 32


def main(bundle: Path, argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        check_spot_share(options.spot_check)
        _check_output(options)
        paths = list_each_once(options.images)
        model, totals = OnnxModel(bundle), Totals()
        _write(_table(model, paths, options.spot_check, totals), options)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    for warning in totals.warnings(model.rule) if model.rule else ["This bundle has no decision."]:
        print(f"warning: {warning}", file=sys.stderr)
    print(totals.text() if model.rule else f"Labelled {totals.rows:,}.", file=sys.stderr)
    return int(totals.rows < len(paths) and not options.skip_unreadable)


def _table(model: OnnxModel, paths: list[Path], share: float, totals: Totals) -> Iterator[str]:
    for start in range(0, len(paths), _FILES_AT_ONCE):
        images = {}
        for path in paths[start : start + _FILES_AT_ONCE]:
            try:
                images[path] = read_image(path, model.preprocessing)
            except UnreadableImage as error:
                print(f"warning: Cannot read {path}: {error.reason}.", file=sys.stderr)
        if not images:
            continue
        batch, answers = np.stack(list(images.values())), None
        if model.rule:
            answers = model.decide(batch).spot_checked(share)
            probabilities = answers.probabilities
        else:
            probabilities = softmax(log_pooled(model.run(batch).logits) / model.temperature)
        titles, *rows = answers_csv(list(images), model.class_names, probabilities, answers)
        yield from rows if totals.rows else [titles, *rows]
        totals.add(len(images), facts_of(answers))
    if not totals.rows:
        raise UserError("No image could be read. Give image files, such as PNG or JPEG.")


def _check_output(options: argparse.Namespace) -> None:
    out = options.out
    if out and out.is_dir():
        raise UserError(f"{out} is a folder. Name a file.")
    is_taken = out and out.is_file() and out.stat().st_size and not is_as_written(out)
    if is_taken and not options.force:
        raise UserError(
            f"{out} exists, and is not this script's own earlier output, or was edited since. "
            "Give another name, or add --force to overwrite it."
        )


def _write(parts: Iterator[str], options: argparse.Namespace) -> None:
    if not options.out:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.writelines(parts)
        return
    out = options.out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.writelines(parts)
        _check_output(options)  # Someone may have begun to edit the earlier table meanwhile.
        with recording(out):
            os.replace(partial, out)
    finally:
        partial.unlink(missing_ok=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Label photos with the bundle that holds this script. The CSV has a row for "
        "each photo: its label, confidence and action, then each class's probability."
    )
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="image files, or folders searched at any depth")
    add("--out", type=Path, metavar="FILE.csv", help="where to write (default: standard output)")
    add(
        "--spot-check",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="give this random share of the accepted rows the action `check`",
    )
    add("--skip-unreadable", action="store_true", help="succeed even if some files cannot be read")
    add("--force", action="store_true", help="overwrite a file that is not our own unedited output")
    return parser
