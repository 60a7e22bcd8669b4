"""ResNet-18 with its last two blocks fine-tuned in PyTorch, for `experiments.fine_tuning`.

    python benchmarks/fine_tuning_script.py IMAGES.npz HEAD_EPOCHS EPOCHS

It trains as `photos:mixup,tune_blocks=2` does: the head alone, and then the blocks too, with AdamW
and with Mixup on the frozen blocks' output. The validation images choose the blocks' learning rate
and the temperature.
"""

import copy
import json
import math
import sys

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy import optimize
from torch import nn
from torch.nn import functional

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
RATES, BATCH, ALPHA = (3e-4, 3e-3), 16, 0.1


class Block(nn.Module):
    def __init__(self, before: int, width: int):
        super().__init__()
        stride = width // before
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> tuple[nn.Module, nn.Module]:
    """The frozen part, and the last two blocks with the pooling."""
    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    layers |= {"relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    for number, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(before, width), Block(width, width))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nn.ModuleDict(layers).load_state_dict({k: v for k, v in weights.items() if k[:3] != "fc."})
    *frozen, last = layers.values()
    return nn.Sequential(*frozen), nn.Sequential(last, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@torch.no_grad()
def through(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return torch.cat([model.eval()(batch) for batch in x.split(64)])


def train(model, groups, x, targets, epochs: int, alpha: float) -> None:
    steps = math.ceil(len(x) / BATCH)
    optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    rates = [group["lr"] for group in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, epochs * steps, pct_start=0.5 / epochs, cycle_momentum=False
    )
    model.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).tensor_split(steps):
            own = torch.ones(len(rows))
            own = torch.distributions.Beta(alpha * own, alpha * own).sample() if alpha else own
            inputs, wanted = (
                torch.lerp(each.flip(0), each, own.view(-1, *[1] * (each.ndim - 1)))
                for each in (x[rows], targets[rows])
            )
            optimiser.zero_grad()
            functional.cross_entropy(model(inputs), wanted).backward()
            optimiser.step()
            schedule.step()


def figures(logits: torch.Tensor, labels: torch.Tensor, temperature: float) -> dict[str, float]:
    nll = functional.cross_entropy(logits / temperature, labels).item()
    return {"accuracy": (logits.argmax(1) == labels).float().mean().item(), "nll": nll}


def main(file: str, head_epochs: str, epochs: str) -> None:
    torch.manual_seed(0)
    arrays, (frozen, last), x, y = np.load(file), resnet18(), {}, {}
    for split in ("train", "validation", "test"):
        pixels = (arrays[f"{split}_images"].astype(np.float32) / 255 - MEAN) / STD
        x[split] = through(frozen, torch.from_numpy(pixels).permute(0, 3, 1, 2))
        y[split] = torch.from_numpy(arrays[f"{split}_labels"]).long()
    targets = functional.one_hot(y["train"]).float()
    head, features = nn.Linear(512, targets.shape[1]), through(last, x["train"])
    train(head, [{"params": head.parameters(), "lr": 1e-2}], features, targets, int(head_epochs), 0)

    tried = {}
    for rate in RATES:
        model = copy.deepcopy(nn.Sequential(last, head))
        pairs = zip(model, (rate, 1e-3), strict=True)
        groups = [{"params": part.parameters(), "lr": own} for part, own in pairs]
        train(model, groups, x["train"], targets, int(epochs), ALPHA)
        held_out = (through(model, x["validation"]), y["validation"])
        scaled = optimize.minimize_scalar(
            lambda t, held_out=held_out: figures(*held_out, t)["nll"], bounds=(0.05, 20)
        )
        tried[rate] = (float(scaled.fun), scaled.x, model)
    rate = min(tried, key=lambda each: tried[each][0])
    _, temperature, model = tried[rate]
    found = figures(through(model, x["test"]), y["test"], temperature)
    print(json.dumps(found | {"rate": rate, "validation_nll": {r: tried[r][0] for r in RATES}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
