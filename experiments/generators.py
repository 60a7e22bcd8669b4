"""Trains narrow BigBiGANs with the paper's own loss, and prints the table of docs/generator.md.

Each run stops after its set, and resumes. Raising --steps continues it.
"""

import argparse
import sys
from pathlib import Path

from omada_jax import commands
from omada_jax.reports.terminal import as_text
from omada_jax.storage import files

# The papers' generator, made small enough for one CPU core.
NARROW = {
    "generator.channels": 8,
    "generator.patch": 4,
    "generator.hidden": 256,
    "attack.set_size": 2000,
    "runtime.stop_if_unfit": False,
    "runtime.needs_accelerator": False,
    "runtime.checkpoint_seconds": 60,
}
# These make up for having few steps.
QUICK = {
    "generator.latent_size": 32,
    "generator.discriminator_steps": 2,
    "generator.learning_rate": 1e-3,
    "generator.discriminator_learning_rate": 2e-3,
}
_COLUMNS = "kid precision recall kid_of_thumbnails reconstruction_error detail latent_accuracy"
_COLUMNS += " recognised judge_accuracy"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="MNIST or Fashion-MNIST, as IDX files or an .npz file")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--steps", type=int, default=12_500)
    parser.add_argument(
        "--published",
        action="store_true",
        help="keep the papers' latent size, learning rates and discriminator steps",
    )
    arguments, more = parser.parse_known_args()
    settings = NARROW | {"data.source": arguments.source, "generator.steps": arguments.steps}
    settings |= {} if arguments.published else QUICK
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += [f"--workdir={arguments.workdir}", "--until=set", *more]
    if status := commands.main(["train", "--config=mnist:omada", *flags]):
        return status
    figures = files.read_json(files.absolute(arguments.workdir) / "checks.json")["generator"]
    print(as_text([[name, f"{figures[name]:.3f}"] for name in _COLUMNS.split() if name in figures]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
