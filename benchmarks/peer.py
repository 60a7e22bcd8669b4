"""The peer's side of each case: what a PyTorch user would write. It never imports JAX."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import peer_generator
from benchmarks.peer_networks import CLASSIFIERS, Weights
from benchmarks.work import CHECKED_STEPS, Work

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(case: str, mode: str, shared: dict[str, Any]) -> Work:
    """`mode` is "eager", "channels_last", "compile" or "graphs".

    All but the first are channels-last. "graphs" compiles the losses and the optimisers too, and on
    a GPU replays them as CUDA graphs.
    """
    if case == "augmix":
        return _augmix(shared)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")
    builders = {"generator": _generator, "attack": _attack, "entropy_set": _attack}
    work = builders.get(case, _classifier)(mode, shared)
    if DEVICE == "cuda":
        work.wait = torch.cuda.synchronize

    def flops() -> float:
        with _FlopCounter() as counter:
            work.advance()
        return counter.total

    work.flops = flops if mode == "eager" else None
    return work


class _FlopCounter(TorchDispatchMode):
    """PyTorch's own counter fails on a backward pass that leaves some weights out."""

    total = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name in ("mm", "addmm"):
            self.total += 2 * result.numel() * args[-1].shape[0]
        elif name == "convolution":
            self.total += 2 * result.numel() * args[1][0].numel()
        elif name == "convolution_backward":
            self.total += 2 * args[0].numel() * args[2][0].numel() * sum(args[-1][:2])
        return result


def _layout(mode: str) -> torch.memory_format:
    return torch.contiguous_format if mode == "eager" else torch.channels_last


def _compiled(function: Any, mode: str) -> Any:
    if mode == "graphs":
        return torch.compile(function, mode="reduce-overhead", fullgraph=True)
    return torch.compile(function) if mode == "compile" else function


def _stepper(optimiser: torch.optim.Optimizer, mode: str) -> Callable[[], Any]:
    """A fused optimiser is one kernel already."""
    is_compiled = mode == "graphs" and not optimiser.defaults.get("fused")
    return torch.compile(optimiser.step) if is_compiled else optimiser.step


def _training(step: Callable[[int, Tensor, Tensor], Any], mode: str, shared: dict) -> Work:
    images, labels = (torch.tensor(shared[name], device=DEVICE) for name in ("images", "labels"))
    rows, numbers = torch.tensor(shared["rows"], device=DEVICE), itertools.count()

    def advance() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        number = next(numbers)
        batch = rows[number % len(rows)]
        x = images[batch].permute(0, 3, 1, 2).contiguous(memory_format=_layout(mode)) / 255
        return step(number, x, labels[batch].long())

    def check() -> np.ndarray:
        return np.array([loss.item() for _ in range(CHECKED_STEPS) for loss in advance()])

    return Work(advance, check=check)


def _autocast(shared: dict[str, Any]) -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=shared["dtype"] == "bfloat16")


def _classifier(mode: str, shared: dict[str, Any]) -> Work:
    settings = shared["settings"]
    network = CLASSIFIERS[shared["net"]](Weights(shared["params"]))
    network = network.to(DEVICE, memory_format=_layout(mode))
    optimiser = torch.optim.SGD(
        network.parameters(),
        settings["learning_rate"],
        **{name: settings[name] for name in ("momentum", "weight_decay", "nesterov")},
        fused=True,
    )
    mean, std = (
        torch.tensor(shared["inputs"][name], device=DEVICE)[:, None, None]
        for name in ("mean", "std")
    )

    loss_of = _compiled(
        lambda images, labels: F.cross_entropy(network((images - mean) / std), labels), mode
    )

    def step(_: int, images: Tensor, labels: Tensor) -> list[Tensor]:
        optimiser.zero_grad()
        with _autocast(shared):
            loss = loss_of(images, labels)
        loss.backward()
        optimiser.step()
        return [loss.detach().clone()]

    return _training(step, mode, shared)


def _generator(mode: str, shared: dict[str, Any]) -> Work:
    settings, patch = shared["settings"], shared["settings"]["patch"]
    autoencoder = peer_generator.Autoencoder(shared["params"], patch, shared["grid"])
    discriminator = peer_generator.Discriminator(shared["discriminator"], shared["vectors"], patch)
    sides = [side.to(DEVICE, memory_format=_layout(mode)) for side in (discriminator, autoencoder)]
    rates = settings["discriminator_learning_rate"], settings["learning_rate"]
    optimisers = [
        torch.optim.Adam(side.parameters(), rate, (settings["adam_b1"], settings["adam_b2"]))
        for side, rate in zip(sides, rates, strict=True)
    ]
    average = copy.deepcopy(autoencoder)
    noises = torch.tensor(np.array(shared["noise"]), device=DEVICE)
    updates = [_stepper(optimiser, mode) for optimiser in optimisers]

    def hinge(real: Tensor, fake: Tensor) -> Tensor:
        return (F.relu(1 - real.float()) + F.relu(1 + fake.float())).sum(dim=1).mean()

    def own_loss(
        real: Tensor, fake: Tensor, error: Tensor, logits: Tensor, labels: Tensor
    ) -> Tensor:
        return (
            (real.float() - fake.float()).sum(dim=1).mean()
            + settings["classifier_weight"] * F.cross_entropy(logits, labels)
            + settings["reconstruction_weight"] * error
        )

    # The discriminator's graph is walked twice, each time for other gradients. A compiled one
    # would compute them all both times, so here only the autoencoder is compiled.
    forward = _compiled(autoencoder, mode)

    def shared_pass(images: Tensor, labels: Tensor, noise: Tensor, prior: Tensor) -> list[Tensor]:
        with _autocast(shared), torch.nn.utils.parametrize.cached():
            z, generated, *rest = forward(images, noise, prior)
            scores = discriminator(images, z), discriminator(generated, prior)
            losses = [hinge(*scores), own_loss(*scores, *rest, labels)]
        for side, loss in zip(sides, losses, strict=True):
            loss.backward(inputs=list(side.parameters()), retain_graph=side is discriminator)
        return losses

    # To compile it all, each loss gets a pass of its own, with the other side's tensors detached.
    plain = peer_generator.PlainDiscriminator(discriminator) if mode == "graphs" else None

    @functools.partial(_compiled, mode=mode)
    def both_losses(images: Tensor, labels: Tensor, noise: Tensor, prior: Tensor) -> list[Tensor]:
        z, generated, *rest = autoencoder(images, noise, prior)
        trained, fixed = plain(torch.cat([images, generated]), torch.cat([z, prior]))
        return [hinge(*trained.chunk(2)), own_loss(*fixed.chunk(2), *rest, labels)]

    def compiled_pass(*inputs: Tensor) -> list[Tensor]:
        with _autocast(shared):
            losses = both_losses(*inputs)
        (losses[0] + losses[1]).backward()
        return losses

    def step(number: int, images: Tensor, labels: Tensor) -> list[Tensor]:
        given = noises[number % CHECKED_STEPS]
        noise, prior = given if number < CHECKED_STEPS else torch.randn_like(given)
        for side in sides:
            side.zero_grad()
        run = compiled_pass if mode == "graphs" else shared_pass
        losses = run(2 * images - 1, labels, noise, prior)
        for update in updates:
            update()
        with torch.no_grad():
            pair = (list(network.parameters()) for network in (average, autoencoder))
            torch._foreach_lerp_(*pair, 1 - settings["ema_decay"])
        return [loss.detach().clone() for loss in losses]

    return _training(step, mode, shared)


def _attack(mode: str, shared: dict[str, Any]) -> Work:
    classifier = peer_generator.latent_classifier(shared["params"]).to(DEVICE).requires_grad_(False)
    starts, targets = (torch.tensor(shared[name], device=DEVICE) for name in ("starts", "targets"))

    def cross_entropy(z: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = F.log_softmax(classifier(z), dim=1)
        return -(targets * log_probs).sum(), log_probs

    def descend(z: Tensor) -> tuple[Tensor, Tensor]:
        gradient, log_probs = torch.func.grad(cross_entropy, has_aux=True)(z)
        return z - 0.01 * gradient.sign(), log_probs

    def walk(
        step: Tensor, z: Tensor, total: Tensor, held: Tensor, at: Tensor
    ) -> tuple[Tensor, ...]:
        following, log_probs = descend(z)
        weight = -(log_probs.exp() * log_probs).sum(dim=1, keepdim=True)
        total = total + weight
        chosen = torch.rand(at.shape, device=DEVICE) * total < weight
        held = torch.where(chosen[..., None], z[:, None], held)
        return following, total, held, torch.where(chosen, step, at)

    walk = _compiled(walk, mode)

    def advance() -> np.ndarray:
        end = z = descend(starts)[0]
        held = z[:, None].repeat(1, shared["samples"], 1)
        total, at = z.new_zeros(len(z), 1), z.new_ones(held.shape[:2])
        for step in torch.arange(1.0, shared["steps"] + 1, device=DEVICE):
            torch.compiler.cudagraph_mark_step_begin()
            walked = walk(step.clone(), z, total, held, at)
            # A CUDA graph writes its next outputs over these.
            end, (z, total, held, at) = (
                z,
                [x.clone() for x in walked] if mode == "graphs" else walked,
            )
        reached = (classifier(end).softmax(dim=1) * targets).sum(dim=1).mean()
        return (
            torch.stack([(held - starts[:, None]).abs().mean(), reached, at.mean()]).cpu().numpy()
        )

    return Work(advance, check=advance)


def _augmix(shared: dict[str, Any]) -> Work:
    """Random, so not compared here; the tests compare this very function with ours."""
    from tests.imaging import pillow_augmix

    rng = np.random.default_rng(0)
    return Work(lambda: [pillow_augmix.augmix(rng, image) for image in shared["images"]])
