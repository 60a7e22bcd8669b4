"""One comparison, from its rows to the files that it leaves."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from omada_jax.comparison import statistics
from omada_jax.comparison.entries import Job, jobs_for
from omada_jax.comparison.finished import SPLITS, Finished, read_run
from omada_jax.comparison.ledger import Ledger
from omada_jax.comparison.published import TABLES
from omada_jax.comparison.runner import Runner
from omada_jax.errors import unknown_choice
from omada_jax.reports.comparison import comparison_tables as tables
from omada_jax.reports.comparison import ood_figures
from omada_jax.reports.comparison.charts import CURVES, Chart
from omada_jax.reports.comparison.comparison_page import charts_of, render_comparison
from omada_jax.reports.terminal import as_text
from omada_jax.runs.results import are_written
from omada_jax.storage import files, outputs

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`figures` is the content of `comparison.json`, which lies in `output`."""

    figures: dict[str, Any]
    output: epath.Path
    runs: epath.Path

    def __repr__(self) -> str:
        results = tables.results_table(self.figures)
        if len(results) <= 5:
            results = [list(column) for column in zip(*results, strict=True)]
        return "\n".join(
            [
                f"{as_text(results)}\n",
                *tables.verdicts(self.figures),
                f"\nComparison: {self.output / 'comparison.html'}",
                f"Each run's report and figures: {self.runs}",
            ]
        )


@dataclasses.dataclass(frozen=True)
class Study:
    rows: Mapping[str, Sequence[Job]]
    runs: epath.Path  # Runs lie side by side, which is how they find each other's generators.
    output: epath.Path
    published: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    ledger: Ledger | None = None
    shared_runner: Runner | None = None  # With the same `runs` and `ledger`.

    @classmethod
    def of(
        cls,
        spec: str,
        overrides: Mapping[str, Any],
        methods: str | Sequence[str],
        seeds: int,
        workdir: epath.PathLike,
    ) -> "Study":
        if isinstance(methods, str):
            methods = [name.strip() for name in methods.split(",") if name.strip()]
        folder = files.absolute(workdir)
        return cls(jobs_for(spec, overrides, methods, seeds), folder / "runs", folder)

    @functools.cached_property
    def _begun(self) -> dict[str, Sequence[Job]]:
        return {name: self.runner.as_begun(jobs) for name, jobs in self.rows.items()}

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a comparison cut short has every row for its first seeds."""
        return [job for same_seed in zip(*self._begun.values(), strict=True) for job in same_seed]

    @functools.cached_property
    def runner(self) -> Runner:
        return self.shared_runner or Runner(self.runs, self.ledger)

    def check(self, baseline: str | None) -> None:
        if baseline and baseline not in self.rows:
            raise unknown_choice("baseline", baseline, self.rows)
        self.runner.check_data(self.jobs)

    def finish(self, baseline: str | None, split: str = "test") -> str:
        """`run`, with a summary for the terminal."""
        return f"\n{self.run(baseline, split)}"

    def run(self, baseline: str | None, split: str = "test") -> Comparison:
        """Trains what is missing and writes the outputs."""
        if split not in SPLITS:
            raise unknown_choice("split", split, SPLITS)
        self.runner.train_missing(self.jobs)
        return self.write(baseline, split)

    def write(self, baseline: str | None, split: str) -> Comparison:
        """The outputs, from runs that are finished."""
        comparison = self._compare(baseline or next(iter(self.rows)), split)
        results, differences = (
            tables.results_table(comparison),
            tables.differences_table(comparison),
        )
        charts = charts_of(comparison)
        of_sets = [path.stem for path in self.output.glob(f"charts/{ood_figures.PREFIX}*.png")]
        write_charts(self.output / "charts", charts, [*tables.COLUMNS, *CURVES, *of_sets])
        shown = filter(None, (results, differences, tables.ood_table(comparison)))
        for suffix, text in {
            "md": "\n".join(map(tables.as_markdown, shown)),
            "tex": tables.as_latex(results),
            "csv": tables.as_csv(comparison),
            "html": render_comparison(comparison, charts),
        }.items():
            outputs.write_table(self.output / f"comparison.{suffix}", text.encode())
        files.write_json(self.output / "comparison.json", comparison)
        return Comparison(comparison, self.output, self.runs)

    def _compare(self, baseline: str, split: str) -> dict[str, Any]:
        finished = {
            name: [self._read(job, split) for job in jobs] for name, jobs in self._begun.items()
        }
        plan = self.runner.plan(self._begun[baseline][0])
        return {
            "format_version": FORMAT_VERSION,
            "dataset": {key: plan.record["dataset"][key] for key in ("name", "counts")},
            "class_names": plan.record["dataset"]["class_names"],
            "networks": {name: _network_of(jobs[0]) for name, jobs in self._begun.items()},
            "split": split,
            "shift_source": (split == "test" and plan.config.shift.source) or None,
            "seeds": [job.config.seed for job in self.rows[baseline]],
            **statistics.compare(finished, baseline),
            "published": dict(self.published),
            "runs": {name: [job.name for job in jobs] for name, jobs in self._begun.items()},
        }

    def _read(self, job: Job, split: str) -> Finished:
        found = self.runner.read(job, split)
        if found.details or not are_written(self.runs / job.name):
            return found
        # An earlier release kept the figures, and the run is still here.
        return dataclasses.replace(found, details=read_run(self.runs / job.name, split).details)


def _network_of(job: Job) -> str:
    return job.config.model.backbone or job.config.model.net


def write_charts(
    folder: epath.Path, charts: Sequence[Chart], replacing: Sequence[str] = ()
) -> None:
    """Removes an earlier chart of these names that is not drawn again: it shows other rows."""
    drawn = {f"{c.name}.{suffix}": content for c in charts for suffix, content in c.files.items()}
    for name in {*replacing, *(chart.name for chart in charts)}:
        for stale in {f"{name}.png", f"{name}.pdf"} - drawn.keys():
            (folder / stale).unlink(missing_ok=True)
    for name, content in drawn.items():
        files.write_bytes(folder / name, content)


def compare(
    spec: epath.PathLike,
    methods: str | Sequence[str],
    workdir: epath.PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    seeds: int = 3,
    baseline: str | None = None,
    split: str = "test",
    keep: epath.PathLike | None = None,
) -> Comparison:
    """Trains the runs that are missing, as `omada compare` does. `spec` is as in `load_config`."""
    study = Study.of(os.fspath(spec), overrides or {}, methods, seeds, workdir)
    if keep:
        study = dataclasses.replace(study, ledger=Ledger(files.absolute(keep)))
    study.check(baseline)
    return study.run(baseline, split)


def studies_of_table(
    table: str, overrides: Mapping[str, str], seeds: int, workdir: epath.Path
) -> list[Study]:
    studies = []
    for name, part in TABLES[table].items():
        settings = {**part.overrides, **overrides}
        if "shift.source" in part.overrides and "data.source" in overrides:
            # The published corruptions are of other images.
            settings["shift.source"] = overrides.get("shift.source", "computed")
        if "data.source" in overrides and "data.ood_sets" not in overrides:
            settings.pop("data.ood_sets", None)  # The usual sets belong to the table's own data.
        study = Study.of(part.config, settings, list(part.values), seeds, workdir)
        studies.append(
            dataclasses.replace(study, output=workdir / name, published=part.published())
        )
    return studies
