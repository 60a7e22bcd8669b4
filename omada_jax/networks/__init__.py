"""Classifier networks. A new one is a file here and a line in `NETWORKS`."""

import flax.linen as nn

from omada_jax.errors import UserError, unknown_choice
from omada_jax.networks.densenet import DenseNet
from omada_jax.networks.resnext import ResNeXt
from omada_jax.networks.small import Small
from omada_jax.networks.vgg import VGG
from omada_jax.networks.wrn import WideResNet

NETWORKS: dict[str, type[nn.Module]] = {
    "small": Small,
    "wrn": WideResNet,
    "densenet": DenseNet,
    "vgg": VGG,
    "resnext": ResNeXt,
}


def build_network(name: str, num_classes: int, depth: int = 0, width: int = 0) -> nn.Module:
    """A depth or width of 0 is the network's published one."""
    if name not in NETWORKS:
        raise unknown_choice("net", name, [*NETWORKS, "MODULE:NAME"])
    network = NETWORKS[name]
    if depth and not hasattr(network, "depth"):
        raise UserError(f"The {name} network has a fixed depth. Leave model.depth at 0.")
    sizes = {key: value for key, value in (("depth", depth), ("width", width)) if value}
    return network(num_classes=num_classes, **sizes)
