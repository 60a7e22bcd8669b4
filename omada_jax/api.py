"""The functions of the Python API that stand for whole commands."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from omada_jax import data
from omada_jax.errors import UserError
from omada_jax.omada.generator.trained import Generator
from omada_jax.runs import pipeline
from omada_jax.runs.phases.generator import obtain_generator
from omada_jax.runs.plan import make_plan
from omada_jax.runs.run import Run


def load_data(source: epath.PathLike, **settings: Any) -> data.Dataset:
    """Reads labelled images, checks them and splits them, as `omada train` does.

    Args:
      source: A folder, a table, an archive or an .npz file; or "digits", or "tfds:NAME".
      **settings: Keys of `config.data`, such as `image_size=32`.
    """
    return data.load({"source": source, **settings})


def train(config: ConfigDict, workdir: epath.PathLike, dataset: data.Dataset | None = None) -> Run:
    """Trains and evaluates a classifier, as `omada train` does. A stopped run resumes.

    Args:
      config: The settings, from `load_config`.
      workdir: The folder that gets the checkpoints, the metrics and the report.
      dataset: Images to use in place of `config.data.source`, such as those of `from_arrays`.
    """
    pipeline.run(make_plan(config, workdir, dataset))
    return Run(workdir)


def train_generator(
    config: ConfigDict, workdir: epath.PathLike, dataset: data.Dataset | None = None
) -> Generator:
    """Trains only OMADA's generator, or reads it if the workdir has it already.

    The arguments are those of `train`, which goes on from there in the same workdir.
    """
    plan = make_plan(config, workdir, dataset)
    plan.representation.latent_space.require_generator()
    if "generator" not in plan.phases:
        raise UserError(f"The method {config.method} has no generator. Choose an OMADA method.")
    with plan.claimed():
        return obtain_generator(plan)[0]


def open_run(workdir: epath.PathLike) -> Run:
    """Opens a run's folder, and only reads it."""
    return Run(workdir)
