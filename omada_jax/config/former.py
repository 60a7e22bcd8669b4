"""Values that the papers' configs once had. A run that began with one keeps it, and so resumes."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config.loading import flatten, set_value

_RELEASES = ("0.1.0", "0.2.0")
# Each key's value in those releases, and now.
_CHANGED = {
    "augment.pad": (4, 2),
    "train.weight_decay": (6e-4, 4e-4),
    "train.learning_rate": (0.1, 0.05),
    "ensemble.dropout_rate": (0.3, 0.1),
}


def as_begun(config: ConfigDict, record: Mapping[str, Any]) -> ConfigDict:
    """A copy of `config`, with the former values that the run of this record has."""
    copy, given, stored = (
        config.copy_and_resolve_references(),
        *map(flatten, (config, record["config"])),
    )
    is_earlier = record.get("versions", {}).get("omada-jax") in _RELEASES
    if is_earlier and config.runtime.needs_accelerator:
        for key, change in _CHANGED.items():
            if (stored.get(key), given[key]) == change:
                set_value(copy, key, stored[key])
    return copy
