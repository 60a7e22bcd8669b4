"""The model that a fine-tuned one must beat: what the same config gives with nothing tuned."""

import contextlib

from etils import epath

from omada_jax.config.loading import flatten, with_defaults
from omada_jax.errors import UserError
from omada_jax.runs.identity import Record
from omada_jax.storage import files

FOLDER = "frozen"
_CHANGES = {
    "method": "recommended",
    "model.tune_blocks": 0,
    "model.init_from": "",
    "ensemble.kind": "none",
    "train.loss": "",
    "train.checkpoint": "last",
    "augment.standard": False,
    "augment.own": "",
    "augment.warp": 0.0,
    "augment.noise_share": 0.0,
    "augment.regmixup": 0.0,
    "recommended.cutmix_share": 0.0,
    "recommended.noise_share": 0.0,
}


def record_of(tuned: Record) -> Record:
    config = with_defaults(flatten(tuned["config"]) | _CHANGES)
    return tuned | {"config": config.to_dict()}


def kept(run: epath.Path, record: Record) -> tuple[epath.Path, Record]:
    """The folder with the checkpoint that a run's results describe, and that model's record."""
    with contextlib.suppress(UserError, OSError):  # It has no results yet.
        if files.read_json(run / "metrics.json").get("tuning", {}).get("kept") == "frozen":
            return run / FOLDER, record_of(record)
    return run, record
