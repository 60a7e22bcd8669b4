"""Makes the generator behind `omada_jax.example_explorer()` from a run on Fashion-MNIST.

    python -m experiments.example_generator RUN [--data SOURCE] [--command "omada train ..."]

It stores the weights, and the codes of some training images, but no image. docs/notebook.md gives
the command that trained the run.
"""

import argparse
import io
import json
from pathlib import Path

import numpy as np

import omada_jax
from omada_jax.data import Split
from omada_jax.omada import example
from omada_jax.omada.generator.trained import Generator
from omada_jax.storage import files

_IMAGES_OF_A_CLASS = 60
_MOST_BYTES = 2_950_000


def _accuracy(generator: Generator, split: Split) -> float:
    guesses = generator.classify(generator.encode(split.images)).argmax(axis=-1)
    return round(float((guesses == split.labels).mean()), 4)


def make(folder: str, source: str, command: str, out: Path) -> dict[str, float]:
    run = omada_jax.open_run(folder)
    trained, dataset = run.generator(), run.dataset(source)
    if (dataset.image_shape, dataset.num_classes) != ((28, 28, 1), len(example.CLASS_NAMES)):
        raise SystemExit(f"{folder} is not a run on Fashion-MNIST, but on {dataset}.")
    # Vectors are few, and a variance among them may be too large or too small for 16 bits.
    weights = {
        name: array.astype(np.float16 if array.ndim > 1 else np.float32)
        for name, array in files.flatten(trained.variables).items()
    }
    widened = {name: array.astype(np.float32) for name, array in weights.items()}
    generator, train = Generator(trained.architecture, files.unflatten(widened)), dataset.train
    classes = range(dataset.num_classes)
    rows = np.concatenate([np.flatnonzero(train.labels == k)[:_IMAGES_OF_A_CLASS] for k in classes])
    codes = generator.encode(train.images[rows]).astype(np.float16)
    labels = train.labels[rows].astype(np.uint8)
    rebuilt = Split(generator.decode(codes.astype(np.float32)), labels)
    # The widget opens on a class's first image, so the clearest ones lead.
    sureness = generator.classify(generator.encode(rebuilt.images))[np.arange(len(rows)), labels]
    codes = codes[np.lexsort((-sureness, labels))]

    packed = io.BytesIO()
    np.savez_compressed(packed, codes=codes, labels=labels, **weights)  # type: ignore[arg-type]
    if packed.tell() > _MOST_BYTES:
        raise SystemExit(f"It takes {packed.tell():,} bytes. Train one with fewer channels.")
    measured = {
        "weights": sum(array.size for array in weights.values()),
        "bytes": packed.tell(),
        "test_accuracy": _accuracy(generator, dataset.test),
        "test_accuracy_in_float32": _accuracy(trained, dataset.test),
        "accuracy_on_decoded_images": _accuracy(generator, rebuilt),
    }
    record = {"command": command, "measured": measured, "generator": run.config.generator.to_dict()}
    (out / "generator.npz").write_bytes(packed.getvalue())
    (out / "generator.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return measured


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--data", default="", help="Where Fashion-MNIST is, if it has moved.")
    parser.add_argument("--command", default="", help="What trained the run, for the record.")
    given = parser.parse_args()
    print(json.dumps(make(given.run, given.data, given.command, example.FOLDER), indent=2))
