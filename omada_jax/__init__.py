"""Train image classifiers whose confidence can be trusted: OMADA and CAMixup in JAX.

The names here are the Python API. Each loads on first use, so importing the package is instant
and touches no device.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from omada_jax import _moved

# First, or a moved package would load its modules a second time under their old names.
sys.meta_path.insert(0, _moved.FormerPaths())

_MODULE_OF = {
    "Explorer": "omada.attack.explore",
    "Monitor": "decision.monitor",
    "PathWidget": "reports.widget",
    "UserError": "errors",
    "audit_run": "audit",
    "calibrate": "decision",
    "compare": "comparison.study",
    "example_explorer": "omada.example",
    "export": "bundle",
    "from_arrays": "data",
    "load_bundle": "bundle",
    "load_config": "config",
    "load_data": "api",
    "load_decision": "decision",
    "map_figure": "reports.figures.attack_figure",
    "open_run": "api",
    "paths_figure": "reports.figures.attack_figure",
    "score": "evaluation",
    "train": "api",
    "train_generator": "api",
}

__all__ = list(_MODULE_OF)

if TYPE_CHECKING:  # Editors and type checkers do not follow `__getattr__`.
    from omada_jax.api import load_data as load_data
    from omada_jax.api import open_run as open_run
    from omada_jax.api import train as train
    from omada_jax.api import train_generator as train_generator
    from omada_jax.audit import audit_run as audit_run
    from omada_jax.bundle import export as export
    from omada_jax.bundle import load_bundle as load_bundle
    from omada_jax.comparison.study import compare as compare
    from omada_jax.config import load_config as load_config
    from omada_jax.data import from_arrays as from_arrays
    from omada_jax.decision import calibrate as calibrate
    from omada_jax.decision import load_decision as load_decision
    from omada_jax.decision.monitor import Monitor as Monitor
    from omada_jax.errors import UserError as UserError
    from omada_jax.evaluation import score as score
    from omada_jax.omada.attack.explore import Explorer as Explorer
    from omada_jax.omada.example import example_explorer as example_explorer
    from omada_jax.reports.figures.attack_figure import map_figure as map_figure
    from omada_jax.reports.figures.attack_figure import paths_figure as paths_figure
    from omada_jax.reports.widget import PathWidget as PathWidget


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
