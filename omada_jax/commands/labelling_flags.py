"""The flags that `omada label` and `omada suggest` share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import config_flags
from omada_jax.errors import UserError
from omada_jax.settings import Settings


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, str]]:
    """The flags, and the keys that they set in the photos config."""
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="photos, at any depth; they are never changed")
    add("--classes", default="", metavar="A,B", help="the classes that you know of")
    add(
        "--labels",
        type=Path,
        action="append",
        default=[],
        metavar="SOURCE",
        help="the labels so far: a table, class folders or Label Studio's export; may be repeated",
    )
    add("--target-error", metavar="RATE", help="the error rate to promise (default: 0.05)")
    add("--effort", choices=("fast", "default"), type=str.lower, help="fast halves the image size")
    add("--pool", type=int, metavar="N", help="choose among a sample of so many (default: 10000)")
    parser.epilog = "Set any key of the photos config with --config.KEY=VALUE."
    options, keys = config_flags.parse(parser, argv)
    if options.pool is not None and options.pool < 1:
        raise UserError(f"--pool is {options.pool}. Make it 1 or more.")
    if "data.source" in keys:
        raise UserError("The photos are FOLDER, so leave out --config.data.source.")
    named = {"decision.target_error": options.target_error, "effort": options.effort}
    return options, keys | {key: value for key, value in named.items() if value is not None}


def settings_of(keys: dict[str, str]) -> Settings:
    from omada_jax.config.checks import check_config
    from omada_jax.config.defaults import freeze
    from omada_jax.config.loading import load_config
    from omada_jax.decision.request import checked_rate

    check_config(config := load_config("photos", keys))
    settings = freeze(config)
    if not settings.model.backbone:
        raise UserError("Choosing photos needs a pretrained model. Set model.backbone.")
    if "decision.target_error" in keys:
        checked_rate("target error rate", settings.decision.target_error)
    checked_rate("risk", settings.decision.risk)
    return settings
