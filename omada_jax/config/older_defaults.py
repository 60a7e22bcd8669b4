"""Values that the bundled configs once had. A run that began with one keeps it, and so resumes."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config.hand_over import LIMIT, SUCCESSOR, handed_over
from omada_jax.config.loading import flatten, set_value, with_defaults

_RELEASES = ("0.1.0", "0.2.0")
# Each key's value in the papers' configs of those releases, and now.
_CHANGED = {
    "augment.pad": (4, 2),
    "train.weight_decay": (6e-4, 4e-4),
    "train.learning_rate": (0.1, 0.05),
    "ensemble.dropout_rate": (0.3, 0.1),
    "attack.samples_per_path": (4, 1),
    "attack.paths_per_image": (1, 16),
}
# The release that cropped photos, and handed `recommended` over without being asked.
_FIRST_WITH_PHOTOS = "0.3.0"
_RELEASES_WITH_PHOTOS = (_FIRST_WITH_PHOTOS, "0.4.0")
_RELEASES_BEFORE_PILOTS = (*_RELEASES, *_RELEASES_WITH_PHOTOS, "0.5.0")
_CHANGED_FOR_GENERATORS = {
    "attack.boundary_fraction": (0.5, 0.0),
    "generator.projection": (False, True),
}
_CHANGED_FOR_PHOTOS = {
    "data.resize": ("backbone", "stretch"),
    "data.find_shots": (False, True),
    "model.patch_scores": (False, True),
}
_CHANGED_FOR_FAMILIARITY = {"decision.top_logit": (False, True)}
_CHANGED_FOR_TUNING = {
    "augment.standard": (True, False),
    "train.learning_rate": (1e-3, 1e-4),
    "train.backbone_rate": (2e-5, 2e-4),
    "tuning.head_epochs": (0, 10),
    "tuning.cache_blocks": (False, True),
    "tuning.must_win": (False, True),
}


def _release_of(record: Mapping[str, Any]) -> str | None:
    return record.get("versions", {}).get("omada-jax")


def is_earlier(record: Mapping[str, Any]) -> bool:
    """Whether its release came before the hand-over."""
    return _release_of(record) in _RELEASES


def _changes(config: ConfigDict) -> list[tuple[Mapping[str, tuple[Any, Any]], tuple[str, ...]]]:
    """The changes to this config's defaults, each with the releases that came before it."""
    if config.runtime.needs_accelerator:
        return [(_CHANGED, _RELEASES), (_CHANGED_FOR_GENERATORS, _RELEASES_BEFORE_PILOTS)]
    if not config.model.backbone:
        return [({}, _RELEASES_WITH_PHOTOS)]
    for_photos = _CHANGED_FOR_PHOTOS | (_CHANGED_FOR_TUNING if config.model.tune_blocks else {})
    return [
        (for_photos, _RELEASES_WITH_PHOTOS),
        (_CHANGED_FOR_FAMILIARITY, (*_RELEASES_WITH_PHOTOS, "0.5.0")),
    ]


def had_other_defaults(
    config: ConfigDict, record: Mapping[str, Any], keys: Collection[str] = ()
) -> bool:
    """Whether the record's release came before some change, and before those of all the `keys`."""
    later = [changed for changed, releases in _changes(config) if _release_of(record) in releases]
    return bool(later) and set(keys) <= set().union(*later)


def former_values(config: ConfigDict) -> Iterator[dict[str, Any]]:
    """Each set of values that the command for this config may once have given."""
    given = flatten(config)
    changes = [item for keys, _ in _changes(config) for item in keys.items()]
    changed = [(key, was) for key, (was, now) in changes if given[key] == now]
    for count in range(len(changed), 0, -1):
        yield from map(dict, itertools.combinations(changed, count))


def former_hand_over(record: Mapping[str, Any]) -> dict[str, str]:
    """The settings under which a run is handed over as this record's release did it."""
    return {"runtime.given_keys": LIMIT} if _release_of(record) == _FIRST_WITH_PHOTOS else {}


def as_begun(config: ConfigDict, record: Mapping[str, Any]) -> ConfigDict:
    """A copy of `config`, with the method and the former values that this record's run has."""
    config = with_defaults(config)
    if record["config"].get("method") == SUCCESSOR != config.method:
        config = handed_over(with_defaults(flatten(config) | former_hand_over(record)))
    given, stored = flatten(config), flatten(with_defaults(record["config"]))
    for keys, releases in _changes(config):
        for key, change in keys.items() if _release_of(record) in releases else ():
            if (stored[key], given[key]) == change:
                set_value(config, key, stored[key])
    for key, value in record.get("effort", {}).get("given", {}).items():
        if given[key] == value and config.effort == "best":  # It keeps the candidate that won.
            set_value(config, key, stored[key])
    return config
