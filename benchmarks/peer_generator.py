"""Our BigBiGAN in PyTorch."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from benchmarks.peer_networks import FlattenChannelsLast, Weights


class _Down(nn.Module):
    def __init__(self, weights: Weights, activation: Any, first: bool):
        super().__init__()
        before = nn.Identity() if first else activation()
        self.body = nn.Sequential(before, weights.conv(), activation(), weights.conv())
        self.shortcut = weights.conv()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        if x.shape[-1] > 4:
            x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
        return y + self.shortcut(x)


def _image_features(parent: Weights, patch: int) -> nn.Module:
    weights = parent.child("_ImageFeatures")
    activation = weights.norm_relu if weights.has("BatchNorm") else nn.ReLU
    blocks: list[nn.Module] = []
    while weights.has("Conv"):
        blocks.append(_Down(weights, activation, first=not blocks))
    return nn.Sequential(
        _ToPatches(patch), *blocks, activation(), FlattenChannelsLast(), weights.dense()
    )


class _ToPatches(nn.Module):
    """`pixel_unshuffle`, with our order of the channels."""

    def __init__(self, patch: int):
        super().__init__()
        self.patch = patch

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1).unflatten(2, (-1, self.patch)).unflatten(1, (-1, self.patch))
        return x.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


class _Modulated(nn.Module):
    def __init__(self, weights: Weights):
        super().__init__()
        self.dense, self.norm = weights.dense(), weights.norm()

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        gain, bias = self.dense(z)[:, :, None, None].chunk(2, dim=1)
        return F.relu(self.norm(x) * (1 + gain) + bias)


class _Up(nn.Module):
    def __init__(self, weights: Weights):
        super().__init__()
        self.norms = nn.ModuleList([_Modulated(weights), _Modulated(weights)])
        self.first, self.second, self.shortcut = (weights.conv() for _ in range(3))

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        y = self.first(F.interpolate(self.norms[0](x, z), scale_factor=2))
        return self.second(self.norms[1](y, z)) + F.interpolate(self.shortcut(x), scale_factor=2)


class Autoencoder(nn.Module):
    def __init__(self, params: dict[str, Any], patch: int, grid: tuple[int, int]):
        super().__init__()
        self.patch, self.grid = patch, grid
        encoder, decoder = Weights(params["encoder"]), Weights(params["decoder"])
        self.encoder = nn.Sequential(
            _image_features(encoder, patch), encoder.norm_relu(nn.BatchNorm1d), encoder.dense()
        )
        self.classifier = latent_classifier(params["classifier"])
        self.stem, self.blocks = decoder.dense(), nn.ModuleList()
        while decoder.has("Dense"):
            self.blocks.append(_Up(decoder))
        self.output = nn.Sequential(decoder.norm_relu(), decoder.conv())

    def decode(self, z: Tensor) -> Tensor:
        x = self.stem(z).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        for block in self.blocks:
            x = block(x, z)
        x = self.output(x).permute(0, 2, 3, 1).unflatten(3, (self.patch, self.patch, -1))
        return x.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2).tanh()

    def forward(self, images: Tensor, noise: Tensor, prior: Tensor) -> tuple[Tensor, ...]:
        mean, raw_scale = self.encoder(images).chunk(2, dim=1)
        z = mean + F.softplus(raw_scale) * noise
        generated, rebuilt = self.decode(torch.cat([prior, z])).chunk(2)
        return z, generated, (rebuilt - images).abs().mean(), self.classifier(z)


def latent_classifier(params: dict[str, Any]) -> nn.Module:
    weights = Weights(params)
    return nn.Sequential(weights.dense(), nn.ReLU(), weights.dense())


class _Perceptron(nn.Module):
    def __init__(self, weights: Weights):
        super().__init__()
        self.first, self.second = weights.dense(), weights.dense()

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return F.relu(x + self.second(F.relu(x)))


class _SpectralNorm(nn.Module):
    """PyTorch's own takes the two halves of the power iteration in the other order."""

    def __init__(self, vector: Tensor):
        super().__init__()
        self.vector = nn.Buffer(vector)

    def forward(self, weight: Tensor) -> Tensor:
        return _normalised(weight, self.vector)


def _normalised(weight: Tensor, kept: Tensor) -> Tensor:
    matrix = weight.flatten(1).float()
    projection = matrix @ F.normalize(kept @ matrix.detach(), dim=0)
    vector = F.normalize(projection.detach(), dim=0)
    kept.copy_(vector)
    return weight / (projection @ vector)


class Discriminator(nn.Module):
    def __init__(self, params: dict[str, Any], vectors: dict[str, Any], patch: int):
        super().__init__()
        weights = Weights(params)
        self.of_image = nn.Sequential(_image_features(weights, patch), nn.ReLU())
        self.of_latent, self.of_pair = _Perceptron(weights), _Perceptron(weights)
        self.scores = nn.ModuleList([weights.dense() for _ in range(3)])
        for layer in [module for module in self.modules() if hasattr(module, "flax_name")]:
            first = torch.tensor(vectors[layer.flax_name])
            norm = _SpectralNorm(first.clone())
            parametrize.register_parametrization(layer, "weight", norm)
            norm.vector.copy_(first)  # Registering took an iteration.

    def forward(self, images: Tensor, z: Tensor) -> Tensor:
        features = [self.of_image(images), self.of_latent(z)]
        features.append(self.of_pair(torch.cat(features, dim=1)))
        return torch.cat([score(x) for score, x in zip(self.scores, features, strict=True)], dim=1)


class PlainDiscriminator(nn.Module):
    """One with the same tensors and no parametrisation, which `torch.compile` cannot trace."""

    def __init__(self, discriminator: Discriminator):
        super().__init__()
        tensors = [*discriminator.parameters(), *discriminator.buffers()]
        self.network = copy.deepcopy(discriminator, {id(tensor): tensor for tensor in tensors})
        self.layers = {n: m for n, m in self.network.named_modules() if hasattr(m, "flax_name")}
        for layer in self.layers.values():
            # Not by `remove_parametrizations`, which would alter the class that both copies share.
            norm, layer.__class__ = layer.parametrizations.weight, type(layer).__base__
            del layer.parametrizations
            layer.weight, layer.vector = norm.original, nn.Buffer(norm[0].vector)

    def forward(self, images: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The scores twice: with gradients for the weights alone, and for the inputs alone."""
        weights = {}
        for name, layer in self.layers.items():
            weights[f"{name}.weight"] = _normalised(layer.weight, layer.vector)
            if layer.bias is not None:
                weights[f"{name}.bias"] = layer.bias
        fixed = {name: weight.detach() for name, weight in weights.items()}
        return (
            torch.func.functional_call(self.network, weights, (images.detach(), z.detach())),
            torch.func.functional_call(self.network, fixed, (images, z)),
        )
