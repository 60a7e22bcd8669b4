"""The checks of a finished generator and of its set, and what a run does when they fail."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax.classifier import task as classifier
from omada_jax.errors import Unfit
from omada_jax.omada.attack import quality as set_quality
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator import quality
from omada_jax.omada.generator.trained import Generator
from omada_jax.reports.figures.training_figures import generator_figure
from omada_jax.reports.verdict.model_findings import set_faults
from omada_jax.runtime import devices, loop
from omada_jax.storage import checkpoints, files

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)
FILE = "checks.json"
_BESIDE = "in a new workdir beside this one, which reuses the generator"


def of_generator(plan: Plan, generator: Generator) -> dict[str, Any]:
    judge, held_out = plan.judge, plan.dataset.validation
    figures: dict[str, Any] = quality.measure(generator, held_out)
    figures |= judge.distances(generator) | judge.yardsticks(generator)
    if judge.skipped:
        figures["skipped"] = f"KID, precision and recall were skipped: {judge.skipped}."
    images, labels = judge.held_out
    recognised = judge.labeller.predict(generator.decode(generator.encode(images))) == labels
    figures |= {"recognised": float(np.mean(recognised)), "judge": judge.labeller.name}
    figures["judge_accuracy"] = judge.labeller.accuracy
    return figures | {"problems": quality.problems(figures)}


def of_set(plan: Plan, made: Prepared, relabelled: bool) -> dict[str, Any]:
    assert made.samples is not None and made.generator
    judge, train, samples = plan.judge, plan.dataset.train, made.samples
    figures: dict[str, Any] = made.metrics["omada_set"] | set_quality.assess(
        samples, made.generator, train.labels, relabelled, judge.labeller.predict, judge.count
    )
    figures |= _beside_real(plan, samples)
    real_rms = made.metrics.get("generator", {}).get("latent_rms")
    if faults := set_faults(figures, real_rms):
        _logger.warning(
            "Of the OMADA samples, %s. Their latent RMS is %.1f, where the prior's is 1, and "
            "%.0f%% of their pixel values are saturated, against %.0f%% in real images. Look at "
            "%s. The method omada_se, or fewer attack.steps, keeps samples nearer the boundaries.",
            ", and ".join(faults),
            figures["latent_rms"],
            100 * figures["saturated"],
            100 * figures["saturated_in_real"],
            plan.workdir / "figures" / "omada_samples.png",
        )
    return figures | {"problems": set_quality.problems(figures, plan.dataset.num_classes)}


def of_given_set(plan: Plan, samples: OmadaSet, statistics: Mapping[str, Any]) -> dict[str, Any]:
    """With no generator to judge, the images themselves take those of its checks that they can."""
    judge = plan.judge
    figures = {**statistics, **judge.of_images(samples.images), **_beside_real(plan, samples)}
    figures |= set_quality.assess_given(samples, judge.sources, judge.labeller.predict, judge.count)
    if judge.skipped:
        figures["skipped"] = f"KID, precision and recall were skipped: {judge.skipped}."
    if faults := set_faults(figures):
        shown = plan.workdir / "figures" / "omada_samples.png"
        _logger.warning(
            "Of the samples in attack.set, %s. Look at %s.", ", and ".join(faults), shown
        )
    problems = ["The samples are nearly one image."] * (figures["spread"] < quality.LEAST_SPREAD)
    problems += quality.problems_of_looks(figures, "The samples")
    return figures | {
        "problems": problems + set_quality.problems(figures, plan.dataset.num_classes)
    }


def _beside_real(plan: Plan, samples: OmadaSet) -> dict[str, float]:
    return {
        "judge_accuracy": plan.judge.labeller.accuracy,
        "saturated": set_quality.saturated(samples.images),
        "saturated_in_real": set_quality.saturated(plan.dataset.train.images),
    }


def act_on(plan: Plan, made: Prepared, section: str) -> None:
    """Stores the figures so far. Warns of the section's problems, or ends the run for them."""
    if "problems" not in (metrics := made.metrics).get(section, {}):
        return
    if devices.is_main_host():
        files.write_json(plan.workdir / FILE, metrics)
    runtime, problems = plan.settings.runtime, metrics[section]["problems"]
    # A classifier that has begun is work that a check should not strand.
    has_begun = checkpoints.latest_step(loop.checkpoint_dir(plan.workdir, classifier.NAME))
    stops = runtime.stop_if_unfit and not runtime.pilot and not has_begun
    (stops,) = devices.any_host(bool(stops and problems))
    name = "generator" if section == "generator" else "OMADA set"
    advice = _for_generator(plan, metrics[section]) if section == "generator" else _for_set(plan)
    if stops:
        # The generator may have been trained in another folder.
        if devices.is_main_host() and made.history:
            curves = loop.picture_dir(plan.workdir, "generator") / "curves.png"
            files.write_bytes(curves, generator_figure(made.history))
        raise Unfit(
            f"The {name} is not fit to train on, so the run ends before its classifier.\n"
            + "".join(f"  {problem}\n" for problem in problems)
            + f"Its figures are in {plan.workdir / FILE}, and all work so far is kept. You can:\n"
            + "".join(f"  {line};\n" for line in advice)
            + "  or train on it all the same, with --config.runtime.stop_if_unfit=false."
        )
    if problems:
        _logger.warning(
            "%s Training on this %s is unlikely to help. You can %s.",
            " ".join(problems),
            name,
            "; or ".join(advice),
        )


def _for_generator(plan: Plan, figures: Mapping[str, Any]) -> list[str]:
    settings, best = plan.settings.generator, figures.get("best_step")
    if settings.own:
        return [
            f"check that {settings.own} suits these images, which it is given as uint8",
            f"raise generator.steps from {settings.steps}, if its latent classifier is the fault",
        ]
    advice = [
        f"raise generator.steps from {settings.steps}, which continues the training, if the curves "
        f"in {loop.picture_dir(plan.workdir, 'generator')} are still improving"
    ]
    if best and best < settings.steps and plan.settings.attack.generator == "last":
        advice.append(
            f"use the better weights of step {best}, with attack.generator=best {_BESIDE}"
        )
    if not settings.reconstruction_weight:
        advice.append("add a reconstruction term, with generator.reconstruction_weight=30")
    if settings.adversarial and not settings.augment:
        advice.append("set generator.augment=true if the images are few")
    return [*advice, "widen the generator, with generator.channels"]


def _for_set(plan: Plan) -> list[str]:
    if plan.settings.attack.set:
        return [
            f"look at {plan.workdir / 'figures' / 'omada_samples.png'}, and check that each row of "
            "soft_labels belongs to its image and has the data's order of classes"
        ]
    return [
        f"change attack.steps from {plan.settings.attack.steps} {_BESIDE}: raise it if paths do "
        "not arrive, and lower it if labels do not fit",
        "sample where paths are ambiguous, with the method omada_se",
        "let a classifier label the images, with attack.teachers=1",
        "raise generator.steps, which continues the generator's training",
    ]
