"""Measures what docs/measured.md reports, and prints it as JSON.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. `labels` needs
cleanlab.
"""

import argparse
import dataclasses
import io
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import omada_jax
from experiments.decisions.scale import cost
from omada_jax.audit import audit_run
from omada_jax.data import Split, list_images
from omada_jax.data.source import SPLITS
from omada_jax.runs.plan import Plan, make_plan

_CHANGED, _SEEDS, _ORIGINALS, _COPIES = 0.05, 3, 1000, 300


def _plan(source: Path, folder: str, dataset: Any = None, **keys: Any) -> Plan:
    """With a backbone, an audit needs a run's folder and not its training."""
    settings = {"data.source": str(source)} | {f"data.{key}": v for key, v in keys.items()}
    plan = make_plan(omada_jax.load_config("photos", settings), Path(folder, "run"), dataset)
    with plan.claimed():
        return plan


def labels(source: Path) -> dict[str, Any]:
    """The share of changed labels that are among as many top suspects, for each seed."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale as standardised

    with tempfile.TemporaryDirectory() as folder:
        plan = _plan(source, folder)
    assert plan.features
    clean, everyone = plan.dataset, plan.features.of_splits(len(SPLITS))
    splits: list[Split] = [getattr(clean, name) for name in SPLITS]
    found: dict[str, list[float]] = {"ours": [], "cleanlab": []}
    for seed in range(_SEEDS):
        rng, noisy = np.random.default_rng(seed), everyone.labels.copy()
        changed = rng.permutation(len(noisy))[: round(_CHANGED * len(noisy))]
        noisy[changed] += rng.integers(1, clean.num_classes, len(changed))
        noisy %= clean.num_classes
        parts = np.split(noisy, np.cumsum([len(split) for split in splits])[:-1])
        relabelled: dict[str, Any] = {
            name: dataclasses.replace(split, labels=own)
            for name, split, own in zip(SPLITS, splits, parts, strict=True)
        }
        dataset = dataclasses.replace(clean, **relabelled)
        with tempfile.TemporaryDirectory() as folder:
            result = audit_run(_plan(source, folder, dataset).workdir, dataset)
        ours = [result.entries[s["file"]]["row"] for s in result.label_suspects[: len(changed)]]
        # The peer gets the best of three penalties, by its own held-out likelihood.
        x, models = (
            standardised(everyone.features),
            (LogisticRegression(C=c) for c in (1e-3, 3e-3, 1e-2)),
        )
        tried = [cross_val_predict(model, x, noisy, method="predict_proba") for model in models]
        best = max(tried, key=lambda probs: np.log(probs[np.arange(len(x)), noisy]).mean())
        theirs = np.argsort(get_label_quality_scores(noisy, best))[: len(changed)]
        for name, rows in (("ours", ours), ("cleanlab", theirs)):
            found[name].append(round(float(np.isin(rows, changed).mean()), 3))
    return found


def copies(source: Path) -> dict[str, Any]:
    """Copies are cropped by up to 6% a side, resized, saved as JPEG of 60 to 90, or all three."""
    rng, files = np.random.default_rng(0), list_images(source)
    with tempfile.TemporaryDirectory() as folder:
        photos = Path(folder, "photos")
        for number, row in enumerate(rng.permutation(len(files))[:_ORIGINALS]):
            (own := photos / files[row].parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(files[row], own / f"{number}{files[row].suffix}")
            if number < _COPIES:
                _copy(Image.open(files[row]).convert("RGB"), number % 4, rng).save(
                    own / f"{number}.copy.png"
                )
        dataset = _plan(photos, folder).dataset
    groups: dict[int, list[str]] = {}
    for split in (dataset.train, dataset.validation, dataset.test):
        assert split.names and split.copies is not None
        for name, number in zip(split.names, split.copies.tolist(), strict=True):
            groups.setdefault(number, []).append(Path(name).name.partition(".")[0])
    paired = sum(len(group) - len(set(group)) for group in groups.values())
    others = sum(len(set(group)) for group in groups.values() if len(set(group)) > 1)
    return {"found": round(paired / _COPIES, 3), "others paired": others / _ORIGINALS}


def _copy(picture: Image.Image, kind: int, rng: np.random.Generator) -> Image.Image:
    if kind in (0, 3):
        edges = np.abs([0, 0, 1, 1] - rng.uniform(0, 0.06, 4)) * np.tile(picture.size, 2)
        picture = picture.crop(tuple(edges.round().tolist()))
    if kind in (1, 3):
        width, height = np.rint(np.multiply(picture.size, rng.uniform(0.5, 1.3))).astype(int)
        picture = picture.resize((width, height))
    if kind in (2, 3):
        picture.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 91)))
        picture = Image.open(buffer)
    return picture


def scale(source: Path) -> dict[str, float]:
    """100,000 random cuts of the set's photos. At 28 pixels the features are few minutes' work."""
    rng, files = np.random.default_rng(0), list_images(source)
    with tempfile.TemporaryDirectory() as folder:
        photos, each = Path(folder, "photos"), -(-100_000 // len(files))
        for number, file in enumerate(files):
            (own := photos / file.parent.name).mkdir(parents=True, exist_ok=True)
            picture = Image.open(file).convert("RGB").resize((128, 128))
            for cut in range(min(each, max(0, 100_000 - number * each))):
                x, y = rng.integers(16, 64, 2).tolist()
                turned = picture.rotate(rng.uniform(0, 360)).crop((x, y, x + 48, y + 48))
                turned.save(own / f"{number}-{cut}.jpg")
        plan = _plan(photos, folder, image_size=28, cache_dir=f"{folder}/cache")
        return cost("audit", plan.workdir, "--json")


def main() -> None:
    measures = {each.__name__: each for each in (labels, copies, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    options = parser.parse_args()
    logging.getLogger("omada_jax").setLevel(logging.ERROR)
    for source in options.sets:
        print(source.name, json.dumps(measures[options.what](source)), flush=True)


if __name__ == "__main__":
    main()
