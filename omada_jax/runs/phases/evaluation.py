"""The last phase: metrics on the test images, and the decision."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax import reports, shift
from omada_jax.data import Split
from omada_jax.data.quality.copies import Copies
from omada_jax.data.quality.shots import groups_of
from omada_jax.evaluation import Predictions, measure, summarise
from omada_jax.evaluation.summary import ood_detection
from omada_jax.runs import corrected_images, decisions, ood_benchmark, results
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runs.objects import Objects
from omada_jax.runs.phases import choice
from omada_jax.runs.phases.phase import Phase, Prepared, Trial, Work
from omada_jax.runtime import devices, loop
from omada_jax.shift.corruptions import CORRUPTIONS, SEVERITIES, corrupt

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)
# Times the loss of guessing.
_EXPLODED = 20
_CORRUPTED_PIXELS_TO_TIME = 32 * 32 * 32
# A run's figures, in plain reliability diagrams. OMADA's also compile programs of their own.
_FIGURES, _OMADA_FIGURES = 6, 40
# The page, its figures and the decision, roughly.
_REPORT_BYTES = 2_000_000


def _make(plan: Plan, prepared: Prepared) -> None:
    """Every host predicts, and the main one writes. `prepared.metrics` become the run's."""
    config, representation, trained = plan.settings, plan.representation, prepared.trained
    assert trained
    dataset, bins, used = plan.trained_on, config.evaluation.bins, config.train.checkpoint
    _logger.info("Evaluating.")

    def on(split: Split, which: str = used, one_pass: bool = False) -> Predictions:
        logits = trained.logits(which, split.images, one_pass)
        return Predictions(logits, split.labels, soft_labels=split.soft_labels).grouped(
            groups_of([split])
        )

    def logits_of(images: Any) -> np.ndarray:
        return trained.logits(used, representation.of(images))

    def on_corrupted(images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        return measure(Predictions(logits_of(images), labels), bins)

    copies = Copies.of(plan.dataset, config.data.cache_dir)
    objects = Objects.of(plan)
    cautious = dataclasses.replace(plan, dataset=objects.cautious(plan.dataset))
    held_out = plan.learner.held_out(cautious, trained, copies)
    held_out = corrected_images.as_labelled(
        held_out, plan.dataset, logits_of, config.data.cache_dir
    )
    predictions = {"test": on(dataset.test), "validation": held_out.every_row}
    ood = None if plan.ood_images is None else representation.of(plan.ood_images)
    if ood is not None:
        predictions["ood"] = Predictions(trained.logits(used, ood))
    given = (predictions["test"], held_out.every_row, predictions.get("ood"))
    keep_scale = held_out.keeps_its_scale
    metrics = summarise(*given, bins, config.evaluation.bootstrap, keep_scale=keep_scale)
    metrics |= trained.metrics | {"held_out": held_out.summary()} | objects.metrics()
    metrics["checkpoints"] = {"used": used, "best_epochs": trained.best_epochs}
    for which in trained.weights:
        is_same = which == used or trained.best_is_last
        own = metrics["test"] if is_same else measure(on(dataset.test, which), bins)
        metrics["checkpoints"][which] = own
    if plan.model.passes:
        once = on(dataset.test, one_pass=True)
        metrics["one_pass"] = measure(once, bins)
        if ood is not None:
            foreign = Predictions(trained.logits(used, ood, True))
            metrics["ood_one_pass"] = ood_detection(once.confidence, foreign.confidence)
    if plan.ood_sets:
        metrics["ood_sets"] = ood_benchmark.measure(plan, trained, predictions["test"].logits)
    if config.shift.source:
        metrics["shift"] = shift.evaluate_shift(
            config.shift, plan.dataset, on_corrupted, config.data.tfds_dir
        )
    metrics.update(prepared.metrics)

    describe = representation.describer(plan.model, trained.weights[used][0])
    decider = decisions.Decider(
        config, plan.model, objects.cautious(dataset), describe, copies, dataset
    )
    decision, reference = decider.fit(held_out)
    reference = dataclasses.replace(reference, seen=np.union1d(reference.seen, plan.seen_before))
    ood_logits = None if ood is None else predictions["ood"].logits
    familiarity = decider.test_familiarity(reference, predictions["test"])
    metrics |= decider.metrics(
        decision, reference, predictions["test"], ood, ood_logits, familiarity
    )
    warnings = [*plan.dataset.warnings, _divergence(trained.history, dataset.num_classes)]
    warnings += [objects.warning(), *metrics["warnings"], metrics["decision"]["shift"]]
    metrics["warnings"] = list(filter(None, warnings))
    prepared.metrics = metrics
    if devices.is_main_host():
        results.write(plan, prepared, predictions, decision, reference, familiarity, held_out)


def _divergence(history: list[loop.Row], classes: int) -> str | None:
    """A loss that has exploded can stay finite, and then the loop does not stop."""
    guessing = math.log(classes)
    peak = max(max(row.get("loss", 0), row["validation_nll"]) for row in history)
    if peak < _EXPLODED * guessing or history[-1]["validation_nll"] < 0.9 * guessing:
        return None
    return (
        f"Training diverged: the loss reached {peak:.3g}, where guessing gives {guessing:.2f}, and "
        "did not recover. Lower train.learning_rate, and train in a new workdir."
    )


def _describe(plan: Plan) -> tuple[str, str]:
    source = plan.settings.shift.source
    sets = ["test"] + ["out-of-distribution"] * (plan.ood_images is not None)
    sets += [f"{name} ({len(images):,} unfamiliar)" for name, images in plan.ood_sets.items()]
    return "evaluation", ", ".join(sets + [f"shift ({source})"] * bool(source))


def corrupted_images(plan: Plan) -> int:
    """How many the evaluation will predict."""
    config, tested = plan.settings.shift, len(plan.dataset.test)
    each = min(config.examples or tested, tested) if config.source else 0
    return len(CORRUPTIONS) * len(SEVERITIES) * each


def _time(plan: Plan, trial: Trial) -> None:
    config, dataset, corrupted = plan.settings.evaluation, plan.dataset, corrupted_images(plan)
    images = 2 * len(dataset.test) + len(dataset.validation) / trial.validation_share + corrupted
    images += 0 if plan.ood_images is None else len(plan.ood_images)
    seconds = (images + ood_benchmark.passes(plan)) * trial.seconds_an_image
    if plan.settings.shift.source == "computed":
        few = dataset.test.images[
            : max(1, _CORRUPTED_PIXELS_TO_TIME // dataset.image_shape[0] ** 2)
        ]
        once = sum(timed(corrupt, few, name, 3, 0)[0] for name in CORRUPTIONS)
        seconds += once * corrupted / len(CORRUPTIONS) / len(few)

    labels = dataset.test.labels[:1000]
    shape = (plan.model.count_members(), len(labels), dataset.num_classes)
    sample = Predictions(np.random.default_rng(0).normal(size=shape), labels)
    scoring, _ = timed(summarise, sample, None, None, config.bins, config.bootstrap)
    drawing, _ = timed(reports.reliability_figure, sample, 1.0, config.bins)
    seconds += scoring * len(dataset.test) / len(labels)
    trial.seconds["evaluation"] = seconds + drawing * (
        _FIGURES + _OMADA_FIGURES * bool(plan.sampler)
    )


def _work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    dataset, model = plan.dataset, plan.model
    kept = len(dataset.test) + len(dataset.validation)
    kept += 0 if plan.ood_images is None else len(plan.ood_images)
    # The test images are predicted with the best weights and with the last.
    images = kept + len(dataset.test) + corrupted_images(plan) + ood_benchmark.passes(plan)
    logits = 4 * kept * model.count_members() * dataset.num_classes
    return Work(
        images=images,
        rows={"classifier prediction": images * model.count_passes()},
        stored={"predictions and the report": logits + _REPORT_BYTES},
    )


PHASE = Phase(
    "evaluation decision shift data.ood_source data.ood_sets",
    "test ood",
    more_splits=lambda config: ["ood_sets"] if config.data.ood_sets else [],
    after=lambda config: ["choice" if choice.is_needed(config) else "classifier"],
    make=_make,
    describe=_describe,
    time=_time,
    work=_work,
    memory_keys="evaluation.batch_size",
)
