"""A backbone with its weights, the preprocessing that they expect, and where they came from."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Protocol

from omada_jax.networks.backbones.resnet import ResNet
from omada_jax.networks.backbones.siglip import Siglip
from omada_jax.networks.backbones.vit import RegisterViT, ViT
from omada_jax.storage import artefacts


class Network(Protocol):
    """A Flax module from normalised images to features, with a field `dtype`.

    Its other fields are sizes that JSON can hold. A new kind is such a module, a line in `_KINDS`,
    and a reader of its weights in `families.py`.
    """

    @property
    def blocks(self) -> list[str]:
        """The names of the parameters that can be tuned, from the first block to the last."""

    @property
    def feature_sizes(self) -> list[int]:
        """The features come in parts of these sizes, and each part has a kernel of its own."""

    @property
    def grid_sizes(self) -> list[int]:
        """How many numbers a patch has in each grid of `with_grids`."""

    def with_grids(self, images: Any) -> tuple[Any, list[Any]]:
        """The features, and patches [images, rows, columns, size] at several depths.

        The last grid is the network's last. The others are searched for small things, and have
        the same rows and columns.
        """

    @property
    def smallest_side(self) -> int:
        """Of an image. Sides that we choose are multiples of it."""

    def resized(self, params: dict[str, Any], height: int, width: int) -> dict[str, Any]:
        """The published parameters, adapted to images of that size."""

    def __hash__(self) -> int: ...

    def init(self, *arguments: Any, **options: Any) -> Any: ...

    def apply(self, *arguments: Any, **options: Any) -> Any: ...


_KINDS: dict[str, Any] = {"vit": ViT, "registers": RegisterViT, "siglip": Siglip, "resnet": ResNet}


@dataclasses.dataclass(frozen=True)
class Expects:
    """`kept` is the share of the shorter side that a centre crop keeps, or None to stretch."""

    size: int
    kept: float | None
    filter: str
    mean: list[float]
    std: list[float]


@dataclasses.dataclass(frozen=True)
class Origin:
    """`sha256` is of the weights file, or of the checksums of several."""

    name: str
    revision: str | None
    licence: str | None
    sha256: str


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    network: Network
    params: dict[str, Any] = dataclasses.field(repr=False)
    expects: Expects
    origin: Origin

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """All but the weights, as JSON can hold it."""
        parts = {name: dataclasses.asdict(getattr(self, name)) for name in ("expects", "origin")}
        return {"network": describe_network(self.network), **parts}

    @property
    def digest(self) -> str:
        """Of all that the features depend on, and so not of the name."""
        return artefacts.digest(self.description | {"origin": self.origin.sha256})

    @classmethod
    def described(cls, description: Mapping[str, Any], params: dict[str, Any]) -> "Backbone":
        expects, origin = Expects(**description["expects"]), Origin(**description["origin"])
        return cls(network_from(description["network"]), params, expects, origin)

    @property
    def smallest_side(self) -> int:
        return self.network.smallest_side

    def params_for(self, height: int, width: int) -> dict[str, Any]:
        """The parameters for images of that size."""
        return self.network.resized(self.params, height, width)


def describe_network(network: Any) -> dict[str, Any]:
    names = [
        f.name for f in dataclasses.fields(network) if f.name not in ("dtype", "parent", "name")
    ]
    values = {name: getattr(network, name) for name in names}
    sizes = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return {"kind": next(name for name in _KINDS if type(network) is _KINDS[name]), **sizes}


def network_from(description: Mapping[str, Any]) -> Network:
    sizes: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
    }
    return _KINDS[sizes.pop("kind")](**sizes)
