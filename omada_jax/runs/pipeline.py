"""Runs a plan's phases in turn."""

from collections.abc import Sequence
from typing import Any

from omada_jax._moved import former_names
from omada_jax.errors import UserError, unknown_choice
from omada_jax.runs import effort, frozen_default, identity, phases, posteriors, results, workdir
from omada_jax.runs.phases.phase import Prepared
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices
from omada_jax.settings import STOPS
from omada_jax.storage import files


def run(plan: Plan, until: str | None = None) -> dict[str, Any]:
    """Does whatever the workdir still lacks, and returns the content of `metrics.json`.

    With `until`, it stops after that phase, and returns the figures that there are by then.
    """
    if until:
        check_until(plan, until)
    if effort.is_open(plan) and plan.remake:
        plan = effort.settled(plan, plan.remake)
    with plan.claimed():
        if until:
            names = [*identity.phases_before(until, plan.config), until]
            return _make(plan, names, Prepared()).metrics
        (unfinished,) = devices.any_host(not is_finished(plan))
        if not unfinished:
            return files.read_json(plan.workdir / "metrics.json")
        chosen = {"effort": plan.record["effort"]} if "effort" in plan.record else {}
        prepared = _make(plan, plan.all_phases, Prepared(metrics=chosen))
        devices.wait_for_hosts("results written")
        return prepared.metrics


def check_until(plan: Plan, phase: str) -> None:
    if phase not in STOPS:
        raise unknown_choice("phase", phase, STOPS)
    if phase not in plan.phases:
        raise UserError(
            f"The method {plan.config.method} has no {phase} to stop after. Choose an OMADA "
            "method, or leave out --until."
        )


def train(plan: Plan) -> None:
    """Every phase up to the classifier, and no figures."""
    with plan.claimed():
        _make(plan, [*plan.phases, "classifier"], Prepared(draws=False))


def is_finished(plan: Plan) -> bool:
    return (
        results.are_written(plan.workdir)
        and not posteriors.is_missing(plan.workdir, plan.model)
        and not workdir.was_evaluated_otherwise(plan.workdir, plan.record)
        and workdir.final_weights(*frozen_default.kept(plan.workdir, plan.record)) is not None
    )


def _make(plan: Plan, names: Sequence[str], prepared: Prepared) -> Prepared:
    for name in names:
        with phases.explained(name):
            phases.PHASES[name].make(prepared.kept or plan, prepared)
    return prepared


__getattr__ = former_names(__name__, {"obtain_generator": "runs.phases.generator:obtain_generator"})
