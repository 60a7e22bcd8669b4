"""The names that a person may give to classes."""

import unicodedata
from collections.abc import Sequence

from omada_jax.data.labels import clean_name
from omada_jax.data.limits import MAX_CLASSES
from omada_jax.errors import UserError

_LONGEST = 100


def checked_name(name: str) -> str:
    if not (name := clean_name(name)):
        raise UserError("A class needs a name.")
    if len(name) > _LONGEST or any(unicodedata.category(c) in ("Cc", "Zl", "Zp") for c in name):
        raise UserError(f"A class's name is one line of at most {_LONGEST} characters.")
    return name


def spelt_as(name: str, classes: Sequence[str]) -> str:
    """The class that differs from the name in letter case at most, or else the name."""
    alike = (each for each in classes if each.casefold() == name.casefold())
    return name if name in classes else next(alike, name)


def with_added(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    result = list(classes)
    for name in map(checked_name, names):
        if spelt_as(name, result) not in result:
            result.append(name)
        if len(result) > MAX_CLASSES:
            raise UserError(f"There can be at most {MAX_CLASSES:,} classes. Merge some.")
    return result


def parsed(flag: str) -> list[str]:
    """From `--classes`."""
    return with_added([], [name for name in flag.split(",") if name.strip()])
