"""The version that every stored format carries."""

from typing import Any

from omada_jax.errors import UserError


def check_format(found: Any, newest: int, path: object) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged: its format version is {found!r}, not a whole number.")
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade omada-jax."
        )
