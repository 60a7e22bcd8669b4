"""`effort=best`: before a run begins, other backbones and sizes compete on its held-out images.

The winner becomes the run's `model.backbone` and `data.image_size`, and from there on it is a run
like any other. Its record keeps what was tried.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from omada_jax.classifier import kernel, kernel_task
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.config.recipes import DEFAULT_BACKBONE
from omada_jax.data.dataset import joined
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.limits import MAX_SIDE
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.runs import splits
from omada_jax.runs.representations.features import Features, features_of

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Trial
    from omada_jax.runs.plan import Plan

# Each with the cost of a pass, as a multiple of the default backbone's.
OTHER_BACKBONES = {"facebook/dinov2-base": 4.0, "google/siglip-base-patch16-224": 3.1}
_ENLARGED, _COST_OF_ENLARGING = 2, 5.5
# A candidate costs more in every prediction, so it must lower the held-out NLL by this share.
_LEAST_GAIN = 0.05
_logger = logging.getLogger(__name__)

Changes = dict[str, Any]


def is_open(plan: Plan) -> bool:
    """Whether the candidates have yet to compete."""
    return plan.settings.effort == "best" and "effort" not in plan.record


def _candidates(plan: Plan) -> Iterator[tuple[Changes, float]]:
    """Each with its relative cost. A backbone or a size that the user chose stays."""
    side, step = plan.dataset.image_shape[0], features_of(plan).backbone.smallest_side
    if not plan.settings.data.image_size:
        larger = min(_ENLARGED * side, MAX_SIDE) // step * step
        if larger > side:
            yield {"data.image_size": larger}, _COST_OF_ENLARGING
    if plan.settings.model.backbone == DEFAULT_BACKBONE:
        yield from (({"model.backbone": name}, cost) for name, cost in OTHER_BACKBONES.items())


def describe(plan: Plan) -> list[tuple[str, str]]:
    """Its row of the plan, if it has one."""
    if not is_open(plan):
        won = "best: this backbone and size won on held-out images"
        return [("effort", won)] if "effort" in plan.record else []
    others = ", ".join(_name(plan, changes) for changes, _ in _candidates(plan))
    if not others:
        return [("effort", "best, but the backbone and the size are given, so nothing is tried")]
    return [("effort", f"best: also tries {others}, and keeps what wins on held-out images")]


def time(plan: Plan, trial: Trial) -> None:
    """As if nothing of the candidates were in the cache."""
    if is_open(plan) and (passes := sum(cost for _, cost in _candidates(plan))):
        images = plan.dataset.train.images
        a_pass = features_of(plan).extractor.seconds_an_image(images, np.arange(len(images)))
        labelled = len(images) + len(plan.dataset.validation)
        trial.seconds["other backbones and sizes, at most"] = passes * labelled * a_pass


def settled(plan: Plan, make: Callable[[ConfigDict], Plan]) -> Plan:
    """The winner's plan. `make` plans another config in the same folder."""
    best, tried = plan, [_tried(plan, plan)]
    kept = tried[0]
    for changes, _ in _candidates(plan):
        _logger.info("Trying %s.", _name(plan, changes))
        try:
            other = make(with_defaults(flatten(plan.config) | changes))
            tried.append(_tried(other, plan))
        except UserError as error:  # Such as a backbone that cannot be downloaded.
            _logger.warning("%s was not tried. %s", _name(plan, changes), error)
            continue
        if tried[-1]["nll"] < min(kept["nll"], (1 - _LEAST_GAIN) * tried[0]["nll"]):
            best, kept = other, tried[-1]
    given = {key: flatten(plan.config)[key] for key in ("model.backbone", "data.image_size")}
    _logger.info("Keeping %s.", kept["name"])
    outcome = {"given": given, "tried": tried, "kept": kept["name"]}
    return dataclasses.replace(best, record=best.record | {"effort": outcome})


def _name(plan: Plan, changes: Changes) -> str:
    name = changes.get("model.backbone", features_of(plan).backbone.origin.name)
    return f"{name} at {changes.get('data.image_size', plan.dataset.image_shape[0])} pixels"


def _tried(plan: Plan, first: Plan) -> dict[str, Any]:
    """The held-out figures of a kernel head on `plan`'s view of `first`'s labelled images."""
    features = features_of(plan) if plan is first else _on_the_images_of(first, plan)
    given, classes = features.labelled, first.dataset.num_classes
    found = None
    if features.extractor.detail_size:
        found = (features.patches.pool, features.patches.fitted)
    sizes = (features.sizes, classes, min(len(given.labels), kernel.MOST_LANDMARKS))
    logits = kernel_task.fit_head(given, features.standard, *sizes, found=found).held_out
    held_out = Predictions(logits, given.labels, soft_labels=given.soft_labels)
    figures = measure(held_out, temperature=fit_temperature(held_out).temperature)
    return {"name": _name(plan, {})} | {key: figures[key] for key in ("accuracy", "nll")}


def _on_the_images_of(first: Plan, plan: Plan) -> Features:
    """Shots are found anew at each size, and figures compare only under the same groups."""
    own, features = splits.of(plan.dataset), features_of(plan)
    images, ids = LazyImages.joined([split.images for split in own]), joined(own, "ids")
    viewed, start = {}, 0
    for name in ("train", "validation"):
        split = getattr(first.dataset, name)
        rows = np.arange(start, start := start + len(split))
        if ids is not None:  # Splits that were put together by hand have none, and do not move.
            order = np.argsort(ids)
            rows = order[np.searchsorted(ids, split.ids, sorter=order)]
        viewed[name] = dataclasses.replace(split, images=images.select(rows))
    untested = splits.taken(own[2], np.arange(0))  # Only the winner sees the test images.
    dataset = dataclasses.replace(plan.dataset, test=untested, **viewed)
    details = bool(features.extractor.detail_size)
    inputs = plan.representation.inputs(plan.parts, dataset)
    on_them = Features(features.backbone, inputs, dataset, plan.settings.data.cache_dir, details)
    on_them.suspicion = features_of(first).suspicion
    return on_them
