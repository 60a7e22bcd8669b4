"""Networks as JSON and back. A bundle holds no config, so config keys can change freely."""

import dataclasses
from typing import Any

from omada_jax.classifier.model import Inputs, Model
from omada_jax.errors import UserError
from omada_jax.generator.networks import Architecture
from omada_jax.networks import NETWORKS


def describe_model(model: Model) -> dict[str, Any]:
    names = {network: name for name, network in NETWORKS.items()}
    if type(model.network) not in names:
        raise UserError(
            f"{type(model.network).__name__} is not in omada_jax.networks.NETWORKS, so a bundle "
            "could not build it again. Add it there."
        )
    return {
        "network": names[type(model.network)],
        "sizes": _fields(model.network, but=("parent", "name")),
        "ensemble": _fields(model, but=("network", "inputs")),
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
