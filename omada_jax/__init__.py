"""Train image classifiers whose confidence can be trusted: OMADA and CAMixup in JAX.

The names here are the Python API. Each loads on first use, so importing the package is instant
and touches no device.
"""

import importlib
from typing import Any

_MODULE_OF = {
    "Explorer": "attack.explore",
    "PathWidget": "attack.widget",
    "UserError": "errors",
    "export": "bundle",
    "from_arrays": "data",
    "load_bundle": "bundle",
    "load_config": "config",
    "load_data": "api",
    "open_run": "api",
    "paths_figure": "reports.attack_figure",
    "score": "evaluation",
    "train": "api",
    "train_generator": "api",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
