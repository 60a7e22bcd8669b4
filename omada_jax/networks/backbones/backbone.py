"""A backbone with its weights, the preprocessing that they expect, and where they came from."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from omada_jax.networks.backbones.resnet import ResNet
from omada_jax.networks.backbones.vit import ViT
from omada_jax.storage import artefacts

_KINDS: dict[str, type[ViT] | type[ResNet]] = {"vit": ViT, "resnet": ResNet}
# PyTorch's bicubic kernel. `jax.image.resize` and Pillow use -0.5.
_CUBIC = -0.75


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
    """`sha256` is of the weights file."""

    name: str
    revision: str | None
    licence: str | None
    sha256: str


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    network: ViT | ResNet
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
        return getattr(self.network, "patch", 8)

    def params_for(self, height: int, width: int) -> dict[str, Any]:
        """The parameters for images of that size."""
        if not isinstance(self.network, ViT):
            return self.params
        stem, patch = self.params["stem"], self.network.patch
        first, grid = stem["positions"][:1], stem["positions"][1:]
        side = math.isqrt(len(grid))
        rows, columns = (_bicubic(side, length // patch) for length in (height, width))
        grid = columns @ np.tensordot(rows, grid.reshape(side, side, -1), 1)
        positions = np.concatenate([first, grid.reshape(-1, first.shape[1])], dtype=np.float32)
        return self.params | {"stem": stem | {"positions": positions}}


def describe_network(network: ViT | ResNet) -> dict[str, Any]:
    names = [
        f.name for f in dataclasses.fields(network) if f.name not in ("dtype", "parent", "name")
    ]
    values = {name: getattr(network, name) for name in names}
    sizes = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
    return {"kind": next(name for name in _KINDS if type(network) is _KINDS[name]), **sizes}


def network_from(description: Mapping[str, Any]) -> ViT | ResNet:
    sizes: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
    }
    return _KINDS[sizes.pop("kind")](**sizes)


def _bicubic(before: int, after: int) -> np.ndarray:
    """The matrix [after, before] that resamples one axis, with its edges repeated."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
    far = _CUBIC * (((d - 5) * d + 8) * d - 4)
    of_tap = np.eye(before)[taps.clip(0, before - 1).astype(int)]
    return np.einsum("at,atb->ab", np.where(d <= 1, near, far), of_tap)
