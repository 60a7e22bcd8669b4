"""Our networks in PyTorch. Each takes its sizes and first weights from our parameters."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Weights:
    """Hands out PyTorch layers for a Flax module's parameters, in the order that it made them."""

    def __init__(self, params: dict[str, Any], path: str = ""):
        self.params, self._path = params, path
        self._used: collections.Counter[str] = collections.Counter()

    def has(self, kind: str) -> bool:
        return f"{kind}_{self._used[kind]}" in self.params

    def child(self, kind: str) -> "Weights":
        name = f"{kind}_{self._used[kind]}"
        self._used[kind] += 1
        return Weights(self.params[name], f"{self._path}{name}-")

    def children(self, kind: str) -> Iterator["Weights"]:
        while self.has(kind):
            yield self.child(kind)

    def conv(self, stride: int = 1, groups: int = 1) -> nn.Module:
        own = self.child("Conv")
        size, _, inputs, outputs = own.params["kernel"].shape
        bias = "bias" in own.params
        layer = nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, 1, groups, bias)
        return own._fill(layer, own.params["kernel"].transpose(3, 2, 0, 1))

    def dense(self) -> nn.Module:
        own = self.child("Dense")
        return own._fill(nn.Linear(*own.params["kernel"].shape), own.params["kernel"].T)

    def norm(self, kind: Any = nn.BatchNorm2d) -> nn.Module:
        return kind(len(self.child("BatchNorm").params["scale"]))

    def norm_relu(self, kind: Any = nn.BatchNorm2d) -> nn.Module:
        return nn.Sequential(self.norm(kind), nn.ReLU(inplace=True))

    def _fill(self, layer: Any, kernel: np.ndarray) -> nn.Module:
        layer.weight.data = torch.tensor(np.ascontiguousarray(kernel))
        if "bias" in self.params:
            layer.bias.data = torch.tensor(self.params["bias"])
        layer.flax_name = f"{self._path}kernel"
        return layer


class FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _head(weights: Weights) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), weights.dense()]


def small(weights: Weights) -> nn.Module:
    stages = [(weights.conv(), nn.MaxPool2d(2), weights.norm_relu()) for _ in range(3)]
    return nn.Sequential(
        *(layer for stage in stages for layer in stage),
        FlattenChannelsLast(),
        weights.dense(),
        weights.norm_relu(nn.BatchNorm1d),
        weights.dense(),
    )


def _strided(blocks: list[Weights]) -> Iterator[tuple[Weights, int]]:
    for index, block in enumerate(blocks):
        yield block, 2 if index and index % (len(blocks) // 3) == 0 else 1


class _WideBlock(nn.Module):
    def __init__(self, weights: Weights, stride: int):
        super().__init__()
        self.activate = weights.norm_relu()
        self.body = nn.Sequential(weights.conv(stride), weights.norm_relu(), weights.conv())
        self.shortcut = weights.conv(stride) if weights.has("Conv") else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.body(activated) + (self.shortcut(activated) if self.shortcut else x)


def wrn(weights: Weights) -> nn.Module:
    blocks = [_WideBlock(*pair) for pair in _strided(list(weights.children("_Block")))]
    return nn.Sequential(weights.conv(), *blocks, weights.norm_relu(), *_head(weights))


class _Bottleneck(nn.Module):
    def __init__(self, weights: Weights, stride: int):
        super().__init__()
        self.body = nn.Sequential(
            *(weights.conv(), weights.norm_relu()),
            *(weights.conv(stride, groups=8), weights.norm_relu()),
            *(weights.conv(), weights.norm()),
        )
        self.shortcut: nn.Module = nn.Identity()
        if weights.has("Conv"):
            self.shortcut = nn.Sequential(weights.conv(stride), weights.norm())

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def resnext(weights: Weights) -> nn.Module:
    blocks = [_Bottleneck(*pair) for pair in _strided(list(weights.children("_Bottleneck")))]
    return nn.Sequential(weights.conv(), weights.norm_relu(), *blocks, *_head(weights))


class _Grow(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], dim=1)


def densenet(weights: Weights) -> nn.Module:
    units_a_stage = (sum(name.startswith("Conv") for name in weights.params) - 3) // 6
    layers = [weights.conv()]
    for stage in range(3):
        if stage:
            layers += [weights.norm_relu(), weights.conv(), nn.AvgPool2d(2)]
        for _ in range(units_a_stage):
            layers.append(
                _Grow(weights.norm_relu(), weights.conv(), weights.norm_relu(), weights.conv())
            )
    return nn.Sequential(*layers, weights.norm_relu(), *_head(weights))


CLASSIFIERS = {"small": small, "wrn": wrn, "resnext": resnext, "densenet": densenet}
