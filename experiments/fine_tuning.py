"""Measures what docs/measured.md reports, and prints it as JSON. Run it again to resume.

    python -m experiments.fine_tuning search SETS --set tiles --values train.backbone_rate=1e-4
    python -m experiments.fine_tuning ours SETS
    python -m experiments.fine_tuning resnet SETS --python PYTHON_WITH_PYTORCH
    python -m experiments.fine_tuning promises

SETS holds flowers/, solar/ and tiles/, as `benchmarks.photo_sets` lays them out. `search` reads
no test image's label.
"""

import argparse
import csv
import itertools
import json
import logging
import math
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import omada_jax
from omada_jax.data.quality.copies import Copies
from omada_jax.data.source import SPLITS
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.contest import contest
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.runs import identity, pipeline
from omada_jax.runs.phases.choice import frozen_plan
from omada_jax.runs.phases.phase import Prepared
from omada_jax.runs.plan import Plan, make_plan

SETS = ("flowers", "solar", "tiles")
_FLOWERS_OF_A_CLASS, _POPULATION, _DRAWS = 32, 20_000, 200
_SCRIPT = Path(__file__).parents[1] / "benchmarks" / "fine_tuning_script.py"


def _rows(root: Path, name: str) -> Iterator[tuple[Path, str, str, str]]:
    """Each photo's file, label, split and tile."""
    for label in sorted(folder.name for folder in (root / name / "train").iterdir()):
        train, test = (sorted((root / name / s / label).iterdir()) for s in ("train", "test"))
        if name == "flowers":
            train = random.Random(0).sample(train, _FLOWERS_OF_A_CLASS)
        if name != "tiles":
            yield from ((file, label, file.parts[-3], "") for file in train + test)
            continue
        # In the order of N, the files expE_num_N.jpg show one tile while E rises.
        numbers = {file: [*map(int, re.findall(r"\d+", file.stem))] for file in train + test}
        tile, previous = "", math.inf
        for file in sorted(numbers, key=lambda file: numbers[file][::-1]):
            tile, previous = tile if numbers[file][0] > previous else file.stem, numbers[file][0]
            yield file, label, file.parts[-3], tile


def plan_for(arguments: argparse.Namespace, name: str, values: dict[str, Any]) -> Plan:
    table = arguments.out / f"{name}.csv"
    with table.open("w", newline="") as file:
        rows = _rows(arguments.sets.absolute(), name)
        csv.writer(file).writerows([("path", "label", "split", "tile"), *rows])
    given = {"data.source": str(table), "data.image_size": arguments.size, **values}
    given |= {"data.group_column": "tile"} if name == "tiles" else {}
    config = omada_jax.load_config("photos:mixup,tune_blocks=2", given)
    return make_plan(config, arguments.out / f"{name}-{identity.digest(config)}")


def _predictions(plan: Plan) -> tuple[Predictions, Predictions]:
    """For the validation images, held out, and for the test images."""
    trained = plan.learner.fit(plan, Prepared())
    copies, test = Copies.of(plan.dataset), plan.trained_on.test
    held_out = plan.learner.held_out(plan, trained, copies).predictions
    return held_out, Predictions(trained.logits("last", test.images), test.labels)


def _scaled(held_out: Predictions, predictions: Predictions) -> dict[str, float]:
    found = measure(predictions, temperature=fit_temperature(held_out).temperature)
    return {name: round(found[name], 4) for name in ("accuracy", "nll", "brier")}


def search(arguments: argparse.Namespace, name: str) -> Iterator[dict[str, Any]]:
    for text in arguments.values:
        values = dict(pair.split("=") for pair in text.split(","))
        plan = plan_for(arguments, name, values)
        with plan.claimed():
            trained = plan.learner.fit(plan, Prepared())
        found = plan.learner.held_out(plan, trained, Copies.of(plan.dataset)).predictions
        yield {"values": values, **_scaled(found, found)}


def ours(arguments: argparse.Namespace, name: str) -> Iterator[dict[str, Any]]:
    """The run's choice, and the test figures of both models, whichever it has kept."""
    plan = plan_for(arguments, name, {})
    chosen = pipeline.run(plan)["tuning"]
    both = {"frozen": _predictions(frozen_plan(plan)), "tuned": _predictions(plan)}
    yield {"choice": chosen, **{model: _scaled(*pair) for model, pair in both.items()}}


def promises() -> Iterator[dict[str, Any]]:
    """How often a promise breaks if the rows that calibrate the model have also chosen it.

    Two made-up models have independent errors, which gives luck the most room.
    """
    rng, labels = np.random.default_rng(0), np.arange(_POPULATION) % 2

    def model(accuracy: float) -> Predictions:
        distance = stats.norm.ppf(accuracy)
        odds = 2 * distance * rng.normal(distance * (2 * labels - 1))
        return Predictions(np.column_stack([0 * odds, odds]), labels)

    for rows, accuracy in itertools.product((30, 400), (0.88, 0.9, 0.92)):
        frozen, tuned, won, broken = model(0.9), model(accuracy), 0, 0
        for held in rng.integers(_POPULATION, size=(_DRAWS, rows)):
            won += (is_won := contest(frozen.take(held), tuned.take(held), held).is_won)
            kept = tuned if is_won else frozen
            promise: Any = {"target_error": 0.05, "calibrator": "temperature"}
            decision = omada_jax.calibrate(labels[held], probs=kept.pooled()[held], **promise)
            given = decision.answer(kept)
            broken += (given.labels != labels)[given.accepted].sum() > 0.05 * given.accepted.sum()
        yield {"rows": rows, "tuned": accuracy, "kept": won / _DRAWS, "broken": broken / _DRAWS}


def resnet(arguments: argparse.Namespace, name: str) -> Iterator[dict[str, Any]]:
    """The script gets the very pixels and splits that ours has."""
    plan = plan_for(arguments, name, {})
    arrays: dict[str, Any] = {}
    if not (result := plan.workdir.with_name(f"{plan.workdir.name}-resnet.json")).exists():
        for split in SPLITS:
            own = getattr(plan.dataset, split)
            arrays |= {f"{split}_images": np.asarray(own.images), f"{split}_labels": own.labels}
        np.savez(images := arguments.out / f"{name}.npz", **arrays)
        epochs = (plan.settings.tuning.head_epochs, plan.settings.train.epochs)
        command = [arguments.python, _SCRIPT, images, *map(str, epochs)]
        result.write_bytes(subprocess.check_output(command))
        images.unlink()
    yield json.loads(result.read_text())


def main() -> None:
    studies = {each.__name__: each for each in (search, ours, resnet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*studies, "promises"])
    parser.add_argument("sets", type=Path, nargs="?", default=Path("sets"))
    parser.add_argument("--set", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--values", nargs="+", default=[], help="each as KEY=VALUE,KEY=VALUE")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--out", type=Path, default=Path("runs/fine_tuning"))
    arguments = parser.parse_args()
    if arguments.study == "promises":
        logging.disable(logging.WARNING)
        return print(*map(json.dumps, promises()), sep="\n")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.set:
        for found in studies[arguments.study](arguments, name):
            print(name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
