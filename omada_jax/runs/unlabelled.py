"""How many unlabelled images a run learns from. Its kernel head keeps a place for each."""

import dataclasses
from typing import Any

from omada_jax.classifier import propagation
from omada_jax.classifier.model import Model
from omada_jax.data import Dataset
from omada_jax.runs.identity import Record

_KEY = "unlabelled"


def recorded(record: Record, dataset: Dataset, begun: Record | None) -> Record:
    """A run that has `begun` keeps its count, since the shape of its weights depends on it."""
    count = min(len(dataset.unlabelled), propagation.MOST_UNLABELLED)
    count *= len(dataset.train) + len(dataset.validation) <= propagation.MOST_LABELLED
    count = begun["dataset"].get(_KEY, 0) if begun else count
    facts = {key: value for key, value in record["dataset"].items() if key != _KEY}
    return record | {"dataset": facts | ({_KEY: count} if count else {})}


def with_places(model: Model, record: Record) -> Model:
    network: Any = model.network
    if not (count := record["dataset"].get(_KEY)) or getattr(network, "head", "") != "kernel":
        return model
    return dataclasses.replace(model, network=network.clone(width=network.width + count))
