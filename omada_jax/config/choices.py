"""The text after the colon in `--config=configs/cifar10.py:camixup,ensemble=batch,net=wrn`."""

import dataclasses
import re

from omada_jax.classifier.model import ENSEMBLES
from omada_jax.config.modules import is_own
from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import find_method
from omada_jax.networks import NETWORKS
from omada_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Choices:
    """`recipe` says which source's training settings apply: "omada" or "camixup"."""

    method: str
    net: str | None
    ensemble: str
    recipe: str
    std_aug: bool
    tune_blocks: int = 0
    pilot: bool = False


def parse_choices(text: str = "") -> Choices:
    """A method, then optional pairs. A later pair replaces an earlier one.

    The word `pilot` may stand anywhere among them.
    """
    valid = {
        "net": list(NETWORKS),
        "ensemble": list(ENSEMBLES),
        "recipe": ["omada", "camixup"],
        "std_aug": ["true", "false"],
        "tune_blocks": ["-1", "0", "1", "2"],
    }
    parts = [part.strip() for part in text.split(",") if part.strip()]
    pilot = any(part.lower() == "pilot" for part in parts)
    parts = [part for part in parts if part.lower() != "pilot"]
    pairs = {"method": parts.pop(0) if parts and "=" not in parts[0] else Settings.method}
    for part in parts:
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals:
            raise UserError(
                f"{part!r} in {text!r} is not a pair. Give one method, then pairs, as in "
                "camixup,ensemble=batch,net=wrn."
            )
        is_count = name == "tune_blocks" and re.fullmatch(r"-1|[0-9]+", value)
        if is_count or (name == "net" and is_own(value)):
            pairs[name] = value
            continue
        if name != "method" and name not in valid:
            raise unknown_choice("choice", name, valid)
        if name != "method" and value.lower() not in valid[name]:
            raise unknown_choice(name, value, valid[name] + ["MODULE:NAME"] * (name == "net"))
        pairs[name] = value.lower()
    method = find_method(pairs["method"])
    recipe = pairs.get("recipe", "camixup" if method.from_slides else "omada")
    std_aug = method.std_aug or (recipe == "camixup" and not method.is_baseline)
    if "std_aug" in pairs:
        std_aug = pairs["std_aug"] == "true"
    ensemble, tune_blocks = pairs.get("ensemble", "none"), int(pairs.get("tune_blocks", 0))
    return Choices(pairs["method"], pairs.get("net"), ensemble, recipe, std_aug, tune_blocks, pilot)
