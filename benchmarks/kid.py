"""A run's KID, precision and recall, beside those of transformers, TorchMetrics and prdc.

The peers get the same images, and compute their own features. It needs the bench and test extras.
"""

import argparse
import dataclasses

import numpy as np
import torch
from PIL import Image
from prdc import compute_prdc
from torchmetrics.image.kid import poly_mmd
from transformers import AutoModel

import omada_jax
from omada_jax.config.defaults import freeze
from omada_jax.runs.fitness.judge import Judge

_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the folder of an OMADA run")
    parser.add_argument("--images", type=int, default=64)
    arguments = parser.parse_args()
    run = omada_jax.open_run(arguments.run)
    settings, generator = freeze(run.config), run.generator()
    runtime = dataclasses.replace(settings.runtime, judged_images=arguments.images)
    judge = Judge(dataclasses.replace(settings, runtime=runtime), run.dataset())
    ours, model = judge.distances(generator), AutoModel.from_pretrained(runtime.judge)

    def features(images: np.ndarray) -> torch.Tensor:
        pictures = [Image.fromarray(image.squeeze()).convert("RGB") for image in images]
        large = np.stack([p.resize((judge.side,) * 2, Image.Resampling.BICUBIC) for p in pictures])
        inputs = torch.tensor((large / np.float32(255) - _MEAN) / _STD).permute(0, 3, 1, 2)
        with torch.no_grad():
            return model(inputs).pooler_output.double()

    real = features(judge.held_out[0])
    decoded = features(generator.decode(generator.encode(judge.sources)))
    theirs = compute_prdc(real.numpy(), decoded.numpy(), nearest_k=3)
    theirs["kid"] = poly_mmd(real, decoded).item()
    for name, value in ours.items():
        print(f"{name:<10} ours {value:.4f}   peers {theirs[name]:.4f}")


if __name__ == "__main__":
    main()
