"""Keeps every import path of an earlier release working. An old path gives the module itself."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_RUNS = "estimate pipeline plan results run teachers workdir"
_ATTACK = "explore omada_set paths rendering"
_GENERATOR = "diffaugment networks quality spectral_norm task trained"
MODULES = {
    **{name: f"runs.{name}" for name in _RUNS.split()},
    **{name: f"omada.{name}" for name in ("attack", "generator")},
    **{f"attack.{name}": f"omada.attack.{name}" for name in _ATTACK.split()},
    **{f"generator.{name}": f"omada.generator.{name}" for name in _GENERATOR.split()},
    **{f"runtime.{name}": f"storage.{name}" for name in ("artefacts", "checkpoints", "files")},
    "attack.widget": "reports.widget",
    "bundle.layout": "storage.bundles",
}
# Names that have left their module, by the path that the module had.
NAMES = {
    "data": {"default_config": "config.defaults:data_config"},
    "data.assembly": {"logger": "data.made_splits:_logger"},
    "data.config": {"default_config": "config.defaults:data_config"},
    "shift": {"default_config": "config.defaults:shift_config"},
    "shift.evaluation": {"default_config": "config.defaults:shift_config"},
    "pipeline": {"obtain_generator": "runs.omada:obtain_generator"},
    "plan": {"teacher_recipe": "runs.teachers:recipe"},
    "results": {"Omada": "runs.results:Prepared", "draw_omada": "runs.omada:draw"},
    "workdir": {
        name: f"runs.identity:{name}" for name in ("LOCATIONS", "changed_settings", "digest")
    },
}
_PREFIX = "omada_jax."


def former_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has an entry in `NAMES`."""
    places = NAMES[module.removeprefix(_PREFIX)]

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        path, _, attribute = places[name].partition(":")
        return getattr(importlib.import_module(_PREFIX + path), attribute)

    return find


class FormerPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        has_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MODULES
        return importlib.util.spec_from_loader(name, self) if has_moved else None

    def exec_module(self, module: ModuleType) -> None:
        former = module.__name__.removeprefix(_PREFIX)
        sys.modules[module.__name__] = moved = importlib.import_module(_PREFIX + MODULES[former])
        if former in NAMES:
            vars(moved)["__getattr__"] = former_names(module.__name__)
