"""`omada compare MODEL MODEL --data SOURCE`: whether a finished model is better than another."""

import argparse
import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags
from omada_jax.errors import UserError
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    if len(options.models) != 2 or not options.data:
        raise UserError(
            "Give two finished models and labelled images: omada compare OLD NEW --data SOURCE. "
            "To train methods and compare those, give --config and --methods instead."
        )
    # These load JAX, which --help does not need.
    from omada_jax.bundle import model_comparison
    from omada_jax.bundle.scoring import score_models
    from omada_jax.reports.pictures import is_page

    if options.report:
        is_ours = functools.partial(is_page, kind=model_comparison.PAGE_KIND)
        outputs.check_output(options.report, is_ours, options.force)
    first, second = score_models(options.models, options.data, file_flags.data_keys(options))
    found = model_comparison.comparison_of(first, second)
    print(json.dumps(found, indent=2) if options.json else model_comparison.comparison_text(found))
    if options.report:
        outputs.write_text(options.report, model_comparison.comparison_page(found, second.images))
        _logger.info("Wrote %s", options.report)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada compare",
        description="Say whether the second model is more accurate than the first, on labelled "
        "images that trained neither, and list the images that it fixed and broke.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="two runs or bundles, the older one first")
    add("--data", metavar="SOURCE", help="labelled images, such as a folder for each class")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--report", type=Path, metavar="HTML", help="also write a page with those images")
    file_flags.add_label_flags(parser)
    file_flags.add_group_flags(parser)
    file_flags.add_force_flag(parser)
    return parser
