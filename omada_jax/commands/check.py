"""`omada check`: what training would make of a data set, and what is wrong with it."""

import argparse
import dataclasses
import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from omada_jax.commands import config_flags
from omada_jax.data.assembly import Framing
from omada_jax.data.config import BACKBONES_OWN, resolve
from omada_jax.data.images.preprocessing import Preprocessing, parse_colour
from omada_jax.data.loading import examine
from omada_jax.data.quality import shots
from omada_jax.data.source import SPLITS, Problem
from omada_jax.data.sources import readers
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings

__all__ = ["main"]

_SIZES_SHOWN = 4
_USUAL_SIDE = 224


def main(argv: Sequence[str]) -> int:
    """Prints the report. The status is 1 if a problem would stop training, and 0 otherwise."""
    options, overrides = config_flags.parse(_parser(), argv)
    flags = {key: value for key, value in vars(options).items() if value is not None}
    as_json, spec = flags.pop("json"), flags.pop("config", "photos")
    overrides |= {f"data.{key}": value for key, value in flags.items()}
    report: dict[str, Any] = {"source": options.source, "config": spec, "classes": [], "counts": {}}
    try:
        problems = _examine(spec, overrides, report)
    except (UserError, OSError) as error:
        if not as_json:
            raise
        summary, _, remedy = str(error).partition("\n")
        problems = [Problem("error", "source", summary, remedy)]

    if as_json:
        report["problems"] = [dataclasses.asdict(problem) for problem in problems]
        print(json.dumps(report, indent=2))
    else:
        print(_as_text(report, problems))
    return int(any(problem.severity == "error" for problem in problems))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada check",
        description="Read a data set as `omada train SOURCE` would, or as another --config would; "
        "report its classes, counts and problems. The status is 1 if one would stop training.",
    )
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="class folders, a .csv, .xlsx, .npz or .zip file, IDX files, tfds:NAME, or digits",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every item listed")
    config_flags.add_config_flag(parser, required=False)
    for key, value in DataSettings().items():
        flag, meaning = f"--{key.replace('_', '-')}", f"as --config.data.{key}"
        if isinstance(value, bool):
            parser.add_argument(flag, action="store_true", default=None, help=meaning)
        elif key not in ("source", "ood_source", "ood_sets"):
            metavar = "N" if isinstance(value, int) else "TEXT"
            parser.add_argument(flag, type=type(value), metavar=metavar, help=meaning)
    return parser


def _examine(spec: str, overrides: Mapping[str, Any], report: dict[str, Any]) -> list[Problem]:
    """Adds the facts to `report`, and returns the problems."""
    from omada_jax.config.loading import load_config  # Late, so that --help is instant.

    whole = load_config(spec, overrides)
    config, name = resolve(whole.data.to_dict()), whole.model.backbone
    readers.check_exists(config.source)  # Before any download.
    framing, problems = _framing(config, name) if name else (None, [])
    source, findings = examine(config, framing)
    counts = findings.class_counts
    report.update(
        classes=list(source.class_names),
        counts={split: int(counts[split].sum()) for split in SPLITS},
        class_counts={split: counts[split].tolist() for split in SPLITS},
        made_splits=[split for split in SPLITS if split not in source.parts],
        sizes=[
            {"height": height, "width": width, "channels": channels, "images": images}
            for (height, width, channels), images in findings.shapes.most_common()
        ],
        preprocessing=findings.preprocessing.to_dict(),
    )
    if findings.dataset and (found := shots.described(findings.dataset)):
        report["shots"] = found
    return [*findings.problems, *problems]


def _framing(config: DataSettings, name: str) -> tuple[Framing, list[Problem]]:
    """The backbone's, from its small config files alone. Without those, a stand-in for it."""
    from omada_jax.networks.backbones import load_backbone
    from omada_jax.runs.representations import backbone

    try:
        found = load_backbone(name, with_weights=False)
    except UserError as error:
        side = config.image_size or _USUAL_SIDE
        resize = config.resize.replace(BACKBONES_OWN, "crop")
        to = Preprocessing(
            side, side, config.channels or 3, resize, parse_colour(config.background)
        )
        summary = "The backbone cannot be read here, so the images' size is a guess."
        return lambda _: to, [Problem("warning", "backbone", summary, str(error))]
    return backbone.framing(config, found), []


def _as_text(report: dict[str, Any], problems: Sequence[Problem]) -> str:
    sizes = [f"{_shape(size)} ({size['images']:,})" for size in report["sizes"]]
    if len(sizes) > _SIZES_SHOWN:
        sizes[_SIZES_SHOWN:] = [f"and {len(sizes) - _SIZES_SHOWN:,} more sizes"]
    preprocessing = report["preprocessing"]
    lines = [
        f"{report['source']}: {sum(report['counts'].values()):,} images, "
        f"{len(report['classes']):,} classes",
        f"Found as height×width: {', '.join(sizes) or 'nothing readable'}",
        f"Used as: {_shape(preprocessing)} (resize: {preprocessing['resize']}), "
        f"with --config={report['config']}",
    ]
    if report["made_splits"]:
        lines.append(f"Held out of the training images: {' and '.join(report['made_splits'])}")
    if "shots" in report:
        lines.append(f"Shots: {report['shots']}")

    # Names come last, since their width on screen depends on their script.
    lines += ["", "".join(f"{split:>12}" for split in SPLITS) + "  class"]
    rows = zip(*report["class_counts"].values(), report["classes"], strict=True)
    for *counts, name in (*rows, (*report["counts"].values(), "(all)")):
        lines.append("".join(f"{count:>12,}" for count in counts) + f"  {name}")

    for problem in problems:
        first, _, rest = problem.message.partition("\n")
        lines += ["", f"{problem.severity}: {first}", textwrap.indent(rest, "  ")]
    if not problems:
        lines += ["", "No problems found."]
    return "\n".join(lines)


def _shape(size: dict[str, Any]) -> str:
    return f"{size['height']}×{size['width']} {'grey' if size['channels'] == 1 else 'colour'}"
