"""The functions of the Python API that stand for whole commands."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from omada_jax import data
from omada_jax.comparison.ledger import Ledger
from omada_jax.comparison.study import Comparison, Study
from omada_jax.errors import UserError
from omada_jax.omada.generator.trained import Generator
from omada_jax.runs import omada, pipeline
from omada_jax.runs.plan import make_plan
from omada_jax.runs.run import Run
from omada_jax.storage import files


def load_data(source: epath.PathLike, **settings: Any) -> data.Dataset:
    """Reads "digits", "tfds:NAME" or a path. `settings` are the keys of `config.data`."""
    return data.load({"source": source, **settings})


def train(config: ConfigDict, workdir: epath.PathLike, dataset: data.Dataset | None = None) -> Run:
    """Runs or resumes every phase, as `omada train` does. `dataset` stands in for the source."""
    pipeline.run(make_plan(config, workdir, dataset))
    return Run(workdir)


def train_generator(
    config: ConfigDict, workdir: epath.PathLike, dataset: data.Dataset | None = None
) -> Generator:
    """Phase 1 alone, or its stored result. `train` goes on from there in the same workdir."""
    plan = make_plan(config, workdir, dataset)
    if "generator" not in plan.phases:
        raise UserError(f"The method {config.method} has no generator. Choose an OMADA method.")
    with plan.claimed():
        return omada.obtain_generator(plan)[0]


def open_run(workdir: epath.PathLike) -> Run:
    """Opens a run's folder, and only reads it."""
    return Run(workdir)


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
