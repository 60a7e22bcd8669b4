"""The numbered jobs of `omada compare`: all that its studies train, and then their tables."""

import functools
import os
from collections.abc import Sequence

from omada_jax.comparison.figure_set import FigureSet
from omada_jax.comparison.runner import Steps
from omada_jax.comparison.schedule import Schedule, Step
from omada_jax.comparison.study import Study
from omada_jax.runtime import devices
from omada_jax.storage import files


def schedule_of(
    studies: Sequence[Study], baseline: str | None, split: str, figures: FigureSet | None = None
) -> Schedule:
    """For studies that have been checked. The numbers depend on their settings alone."""
    steps, goals = Steps(), []
    for study in studies:
        runs = steps.of(study.runner, study.jobs)
        page = os.fspath(study.output / "comparison.html")[len(os.fspath(study.runs.parent)) + 1 :]
        tables = Step(
            "tables",
            page,
            study.runs / study.output.name,
            functools.partial(_are_written, study, baseline, split),
            functools.partial(write_tables, study, baseline, split),
            runs,
            is_goal=True,
            repeats=True,  # A run may have been made anew since, under the same name.
        )
        goals.append(tables)
    if figures:
        every_table = list(goals)
        index = Step(
            "tables",
            "figures/index.html",
            studies[0].runs / figures.output.name,
            lambda: figures.is_drawn() and all(step.is_done() for step in every_table),
            functools.partial(draw_figures, figures),
            every_table,
            is_goal=True,
            repeats=True,
        )
        goals.append(index)
    return Schedule(goals)


def draw_figures(figures: FigureSet) -> None:
    if devices.is_main_host():
        print(f"\n{figures.draw()}", flush=True)
    devices.wait_for_hosts("figures drawn")


def write_tables(study: Study, baseline: str | None, split: str) -> None:
    if devices.is_main_host():
        print(f"\n{study.write(baseline, split)}", flush=True)
    devices.wait_for_hosts("tables written")


def _are_written(study: Study, baseline: str | None, split: str) -> bool:
    """For these very rows, all of which are finished."""
    rows, jobs = list(study.rows), study.jobs
    try:
        stored = files.read_json(study.output / "comparison.json")
        names = [name for seed in zip(*stored["runs"].values(), strict=True) for name in seed]
        found = (list(stored["runs"]), names, stored["baseline"], stored["split"])
    except files.UNREADABLE:
        return False
    return (
        found == (rows, [job.name for job in jobs], baseline or rows[0], split)
        and all((study.output / f"comparison.{s}").exists() for s in ("md", "tex", "csv", "html"))
        and all(map(study.ledger.holds if study.ledger else study.runner.is_finished, jobs))
    )
