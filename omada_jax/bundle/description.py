"""Networks as JSON and back. A bundle holds no config, so config keys can change freely."""

import dataclasses
from typing import Any

from omada_jax.bundle.stored_model import StoredModel
from omada_jax.classifier.model import Inputs, Model
from omada_jax.errors import UserError
from omada_jax.networks import NETWORKS
from omada_jax.networks.own import OwnNetwork
from omada_jax.omada.generator.networks import Architecture

# In place of a network's name: the bundle's own program is the network.
OWN = "own"


def describe_model(model: Model) -> dict[str, Any]:
    names: dict[type, str] = {kind: name for name, kind in NETWORKS.items()}
    network = model.network
    if type(network) in names:
        built = {"network": names[type(network)], "sizes": _fields(network, but=("parent", "name"))}
    else:
        module = network.module if isinstance(network, OwnNetwork) else network
        label = model.label if isinstance(model, StoredModel) else type(module).__name__
        built = {"network": OWN, "label": label}
    return built | {
        "ensemble": {k: getattr(model, k) for k in ("copies", "views", "dropout_rate", "passes")},
        "inputs": dataclasses.asdict(model.inputs),
    }


def model_from(description: dict[str, Any]) -> Model:
    name = description["network"]
    if name not in NETWORKS:
        raise UserError(f"This release has no network called {name!r}. Upgrade omada-jax.")
    network = NETWORKS[name](**description["sizes"])
    return Model(network, Inputs(**description["inputs"]), **description["ensemble"])


def architecture_from(description: dict[str, Any]) -> Architecture:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in description.items()
    }
    return Architecture(**fields)


def _fields(instance: Any, but: tuple[str, ...]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(instance)]
    return {name: getattr(instance, name) for name in names if name not in but}
