"""Which rows of a source go to which split."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from omada_jax.data.dataset import joined
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.quality.copies import merged
from omada_jax.data.source import SPLITS, Part, Problem, Source
from omada_jax.data.splits.by_identity import ByIdentity
from omada_jax.data.splits.by_position import ByPosition, lowest_by_class
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings

_logger = logging.getLogger(__name__)
_MAX_MADE_TEST = 10_000
# Beside chosen labels, the random ones are few, and a promise needs nearly all of them.
TESTED_SHARE = 0.1
# For each split, the part of the source that it comes from and its rows there.
Rows = dict[str, tuple[str, np.ndarray]]


def choose_rows(
    source: Source,
    hashes: np.ndarray,
    copies: np.ndarray | None,
    config: DataSettings,
    ids: dict[str, np.ndarray] | None = None,
) -> Rows:
    """`hashes` and `copies` are the training part's. Without `ids`, rows draw by position."""
    chosen = {split: (split, np.arange(len(part.labels))) for split, part in source.parts.items()}
    train, pool = source.parts["train"], chosen["train"][1]
    limits = {"test": _MAX_MADE_TEST, "validation": config.validation_examples}
    missing = [split for split in limits if split not in chosen]
    rule: ByIdentity | ByPosition
    # A stored run is known by its training split. If none is made, that cannot tell the rules
    # apart, so the subsets stay as they were.
    if ids and copies is not None and missing:
        rule = ByIdentity(train.labels, ids, copies, train.groups, config.split_seed)
    else:
        rule = ByPosition(train.labels, hashes, copies, train.groups, config.split_seed)
    for made, split in enumerate(missing, 1):
        most, later = limits[split], len(missing) - made
        held = _random_only(rule, split, train, pool, most, later, copies)
        held = held if held.any() else rule.hold_out(split, pool, most, later)
        chosen[split], pool = ("train", pool[held]), pool[~held]
    chosen["train"] = "train", pool

    if 0 < config.train_examples < (classes := len(np.unique(train.labels))):
        raise UserError(
            f"data.train_examples is {config.train_examples}, but there are {classes} classes.\n"
            "Allow at least one image for each."
        )
    for split in ("train", "test"):
        count, (part, rows) = config[f"{split}_examples"], chosen[split]
        if count > len(rows):
            _logger.info(f"data.{split}_examples is {count:,}; using the {len(rows):,} there are.")
        elif count:
            labels, draws = source.parts[part].labels[rows], rule.draws(split, part, rows)
            chosen[split] = part, rows[lowest_by_class(labels, count, draws)]
    return {split: chosen[split] for split in SPLITS}


def _random_only(
    rule: ByIdentity | ByPosition,
    split: str,
    train: Part,
    pool: np.ndarray,
    most: int,
    later: int,
    copies: np.ndarray | None,
) -> np.ndarray:
    """If some labels were chosen, a mask of others to hold out, with their copies and groups."""
    if train.label_origins is None or copies is None:
        return np.zeros(len(pool), bool)
    if not len(typical := pool[train.label_origins[pool] == LabelOrigin.RANDOM]):
        return np.zeros(len(pool), bool)
    if split == "test":
        most = min(most, math.ceil(TESTED_SHARE * len(typical)))
    held = typical[rule.hold_out(split, typical, most, later)]
    together = copies if train.groups is None else merged(copies, train.groups)
    return np.isin(together[pool], together[held])


def origin_problems(source: Source) -> Iterator[Problem]:
    origins = joined([p for split, p in source.parts.items() if split != "test"], "label_origins")
    if origins is not None and LabelOrigin.RANDOM not in origins:
        summary = (
            "None of the labelled images was drawn at random, so no error rate can be promised, "
            "and the test figures say little about ordinary images."
        )
        remedy = "Add labels with the origin random, as `omada suggest` and `omada label` do."
        yield Problem("warning", "no_random_labels", summary, remedy)
