"""What each phase's result depends on, and the one rule that names it.

A phase is its settings that differ from their defaults, its images, and the phases before it. A
new key therefore renames nothing. A key that points at code or weights counts by their content.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from omada_jax._moved import former_names
from omada_jax.config.defaults import default_config
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.storage import artefacts

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Phase

Record = dict[str, Any]  # The content of a run's config.json.
# Where data lies is no part of a run. Its content is, and is compared by fingerprint.
LOCATIONS = ("data.source", "data.ood_source", "data.ood_sets", "data.tfds_dir", "data.cache_dir")


def _phases() -> "Mapping[str, Phase]":
    from omada_jax.runs.phases import PHASES  # They find their stored results through this module.

    return PHASES


def phases_before(phase: str, config: ConfigDict) -> list[str]:
    direct = _phases()[phase].after(config)
    needed = {*direct, *(each for name in direct for each in phases_before(name, config))}
    return [name for name in _phases() if name in needed]


def recipe(phase: str, record: Record) -> dict[str, Any]:
    """All that a phase depends on. `artefacts.name_for` gives its digest."""
    config, own, data = with_defaults(record["config"]), _phases()[phase], record["dataset"]
    config.update_from_flattened_dict(own.changes(config))
    changed = changed_settings(config, contents_of(record))
    splits = [*own.splits.split(), *own.more_splits(config)]
    return {
        "settings": {k: changed[k] for k in changed if own.reads(k) and k not in LOCATIONS},
        "images": [data["fingerprints"].get(split) for split in splits],
        "num_classes": data["inputs"]["num_classes"],
        "after": [artefacts.name_for(name, recipe(name, record)) for name in own.after(config)],
        **own.declared(config),
    }


def contents_of(record: Record) -> dict[str, str]:
    return {key: part["digest"] for key, part in record.get("parts", {}).items()}


def changed_settings(config: ConfigDict, contents: Mapping[str, str] = {}) -> dict[str, Any]:
    """The keys that can change a result and are not at their defaults."""
    defaults = flatten(default_config())
    return {
        key: contents.get(key, value)
        for key, value in flatten(config).items()
        if (key not in defaults or value != defaults[key]) and not key.startswith("runtime.")
    }


def digest(config: ConfigDict, contents: Mapping[str, str] = {}) -> str:
    """A short hash of the settings, for folder names that the same command will pick again."""
    return artefacts.digest(changed_settings(config, contents))[:8]


def only_evaluates(key: str) -> bool:
    return _phases()["evaluation"].reads(key)


def training_settings(config: ConfigDict, contents: Mapping[str, str]) -> dict[str, Any]:
    """Equal for two runs that differ in their evaluation alone."""
    changed = changed_settings(config, contents)
    return {key: changed[key] for key in changed if not only_evaluates(key)}


__getattr__ = former_names(
    __name__, {"PHASES": "runs.phases:PHASES", "Phase": "runs.phases.phase:Phase"}
)
