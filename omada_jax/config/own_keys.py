"""The `own.*` keys, which a user adds for their parts."""

import ast
import contextlib
import json
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config import modules
from omada_jax.errors import UserError


def add(config: ConfigDict, key: str, value: Any) -> None:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise UserError(
            f"{key} is {value!r}. Give a number, a text, true or false, or a tuple of those."
        ) from None
    *sections, leaf = key.split(".")
    for name in sections:
        if name not in config:
            config[name] = {}
        config = config[name]
    config[leaf] = as_tuples(value)


def as_tuples(value: Any) -> Any:
    """A config then equals its stored form, in which JSON has made lists."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def add_parameter(config: ConfigDict, name: str, value: Any) -> None:
    """A key that the config lacks may be a part's parameter, and has the type of its default."""
    for code in modules.named_in(config).values():
        if parameter := modules.parameters(code.load()).get(name):
            if isinstance(parameter.default, int | float | str | tuple):
                value = parameter.default
            elif isinstance(value, str):
                with contextlib.suppress(ValueError, SyntaxError):
                    value = ast.literal_eval(value)
            add(config, f"own.{name}", value)
            return
    raise UserError(
        f"Unknown config key 'own.{name}': the config file does not add it, and no part in "
        "model.net, augment.own or generator.own has a parameter of that name."
    )
