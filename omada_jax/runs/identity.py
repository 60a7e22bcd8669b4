"""What each phase's result depends on, and the one rule that names it.

A phase is its settings that differ from their defaults, its images, and the phases before it. A
new key therefore renames nothing. A key that points at code or weights counts by their content.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config.defaults import default_config, freeze
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.methods import find_method, trains_on_features
from omada_jax.storage import artefacts

Record = dict[str, Any]  # The content of a run's config.json.
# Where data lies is no part of a run. Its content is, and is compared by fingerprint.
LOCATIONS = ("data.source", "data.ood_source", "data.tfds_dir", "data.cache_dir")


@dataclasses.dataclass(frozen=True)
class Phase:
    """`keys` are keys or whole sections. `declared` is what the phase takes from the method.

    `more_splits` are read under some settings only. `changes` are to the run's own settings.
    """

    keys: str
    splits: str
    after: Callable[[ConfigDict], Sequence[str]] = lambda config: ()
    declared: Callable[[ConfigDict], Mapping[str, Any]] = lambda config: {}
    more_splits: Callable[[ConfigDict], Sequence[str]] = lambda config: ()
    changes: Callable[[ConfigDict], Mapping[str, Any]] = lambda config: {}

    def reads(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{own}.") for own in self.keys.split())


_PLAIN = (
    "seed precision model train own augment.standard augment.pad augment.flip augment.clean_finish "
    "augment.warp"
)
# In the order in which they run.
PHASES = {
    "generator": Phase("generator precision model.backbone", "train"),
    "teacher": Phase(
        _PLAIN,
        "train validation",
        declared=lambda config: {"on_features": True} if trains_on_features(freeze(config)) else {},
        changes=lambda config: {
            "seed": config.attack.seed if config.attack.share_teachers else config.seed,
            "train.weight_decay_share": 1.0,
        },
    ),
    "set": Phase(
        "attack",
        "train",
        after=lambda config: ["generator", "teacher"] if config.attack.teachers else ["generator"],
        declared=lambda config: {"sampler": find_method(config.method).sampler},
        more_splits=lambda config: ["validation"] if config.attack.reencode else [],
    ),
    "classifier": Phase(
        f"{_PLAIN} method ensemble augment.own augment.noise_share mixup smoothing camixup "
        "recommended",
        "train validation",
        after=lambda config: find_method(config.method).phases,
    ),
    "evaluation": Phase(
        "evaluation decision shift data.ood_source", "test ood", after=lambda config: ["classifier"]
    ),
}


def phases_before(phase: str, config: ConfigDict) -> list[str]:
    direct = PHASES[phase].after(config)
    needed = {*direct, *(each for name in direct for each in phases_before(name, config))}
    return [name for name in PHASES if name in needed]


def recipe(phase: str, record: Record) -> dict[str, Any]:
    """All that a phase depends on. `artefacts.name_for` gives its digest."""
    config, own, data = with_defaults(record["config"]), PHASES[phase], record["dataset"]
    config.update_from_flattened_dict(own.changes(config))
    changed = changed_settings(config, contents_of(record))
    splits = [*own.splits.split(), *own.more_splits(config)]
    return {
        "settings": {k: changed[k] for k in changed if own.reads(k) and k not in LOCATIONS},
        "images": [data["fingerprints"][split] for split in splits],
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
    return PHASES["evaluation"].reads(key)


def training_settings(config: ConfigDict, contents: Mapping[str, str]) -> dict[str, Any]:
    """Equal for two runs that differ in their evaluation alone."""
    changed = changed_settings(config, contents)
    return {key: changed[key] for key in changed if not only_evaluates(key)}
