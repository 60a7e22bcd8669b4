"""The text after the colon in `--config=configs/cifar10.py:camixup,ensemble=batch,net=wrn`."""

import dataclasses

from omada_jax.classifier.model import ENSEMBLES
from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import find_method
from omada_jax.networks import NETWORKS


@dataclasses.dataclass(frozen=True)
class Choices:
    """`recipe` says which source's training settings apply: "omada" or "camixup"."""

    method: str
    net: str | None
    ensemble: str
    recipe: str
    std_aug: bool


def parse_choices(text: str = "") -> Choices:
    """A method, then optional pairs. A later pair replaces an earlier one."""
    valid = {
        "net": list(NETWORKS),
        "ensemble": list(ENSEMBLES),
        "recipe": ["omada", "camixup"],
        "std_aug": ["true", "false"],
    }
    parts = [part.strip() for part in text.split(",") if part.strip()]
    pairs = {"method": parts.pop(0) if parts and "=" not in parts[0] else "omada"}
    for part in parts:
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals:
            raise UserError(
                f"{part!r} in {text!r} is not a pair. Give one method, then pairs, as in "
                "camixup,ensemble=batch,net=wrn."
            )
        if name != "method" and name not in valid:
            raise unknown_choice("choice", name, valid)
        if name != "method" and value.lower() not in valid[name]:
            raise unknown_choice(name, value, valid[name])
        pairs[name] = value.lower()
    method = pairs["method"]
    recipe = pairs.get("recipe", "camixup" if find_method(method).from_slides else "omada")
    std_aug = find_method(method).std_aug or (recipe == "camixup" and method != "base")
    if "std_aug" in pairs:
        std_aug = pairs["std_aug"] == "true"
    return Choices(method, pairs.get("net"), pairs.get("ensemble", "none"), recipe, std_aug)
