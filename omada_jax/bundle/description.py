"""Networks as JSON and back. A bundle holds no config, so config keys can change freely."""

import dataclasses
import math
from typing import Any

import flax.linen as nn

from omada_jax.bundle.stored_model import StoredModel
from omada_jax.classifier.frozen import SharedBackbone
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.trained import Classifier
from omada_jax.classifier.uncertainty import KINDS, Uncertainty
from omada_jax.errors import UserError
from omada_jax.networks import NETWORKS
from omada_jax.networks.backbones.backbone import Origin, describe_network, network_from
from omada_jax.networks.own import OwnNetwork
from omada_jax.networks.pretrained import Pretrained
from omada_jax.omada.generator.networks import Architecture

# In place of a network's name: the bundle's own program is the network.
OWN = "own"
PRETRAINED = "pretrained"


def describe_classifier(classifier: Classifier) -> dict[str, Any]:
    """The `classifier` of a manifest."""
    if not 0 < (temperature := float(classifier.temperature)) < math.inf:
        raise UserError(f"The temperature is {temperature}. Give a positive, finite number.")
    parameters = classifier.model.count_parameters()
    return describe_model(classifier.model) | {"parameters": parameters, "temperature": temperature}


def describe_model(model: Model) -> dict[str, Any]:
    names: dict[type, str] = {kind: name for name, kind in NETWORKS.items()}
    network = model.network
    built: dict[str, Any]
    if type(network) in names:
        built = {"network": names[type(network)], "sizes": _fields(network, but=("parent", "name"))}
    elif isinstance(network, Pretrained):
        built = {
            "network": PRETRAINED,
            "sizes": _fields(network, but=("parent", "name", "backbone", "origin")),
            "backbone": describe_network(network.backbone),
            "origin": dataclasses.asdict(network.origin),
            "shares_backbone": isinstance(model, SharedBackbone),
        }
    else:
        module = network.module if isinstance(network, OwnNetwork) else network
        label = model.label if isinstance(model, StoredModel) else type(module).__name__
        built = {"network": OWN, "label": label}
    if model.uncertainty != Uncertainty():
        built["uncertainty"] = {"kind": model.uncertainty.name, **vars(model.uncertainty)}
    return built | {
        "ensemble": {k: getattr(model, k) for k in ("copies", "views", "dropout_rate", "passes")},
        "inputs": dataclasses.asdict(model.inputs),
    }


def model_from(description: dict[str, Any]) -> Model:
    name = description["network"]
    if name == PRETRAINED:
        backbone, origin = network_from(description["backbone"]), Origin(**description["origin"])
        network: nn.Module = Pretrained(backbone=backbone, origin=origin, **description["sizes"])
    elif name in NETWORKS:
        network = NETWORKS[name](**description["sizes"])
    else:
        raise UserError(f"This release has no network called {name!r}. Upgrade omada-jax.")
    kind: type[Model] = SharedBackbone if description.get("shares_backbone") else Model
    return kind(network, Inputs(**description["inputs"]), **members_from(description))


def members_from(description: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Model` that say what its members are."""
    fields = {"kind": Uncertainty.name, **description.get("uncertainty", {})}
    if (name := fields.pop("kind")) not in KINDS:
        raise UserError(f"This release has no method called {name!r}. Upgrade omada-jax.")
    return {**description["ensemble"], "uncertainty": KINDS[name](**fields)}


def architecture_from(description: dict[str, Any]) -> Architecture:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in description.items()
    }
    return Architecture(**fields)


def _fields(instance: Any, but: tuple[str, ...]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(instance)]
    return {name: getattr(instance, name) for name in names if name not in but}
