"""Counts the arithmetic of each row of the table of rivals, and writes experiments/costs.json.

Unlike minutes, these counts do not depend on what else the machine was doing. Nothing is trained.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.studies import COSTS, DATA, STUDIES
from omada_jax.bundle.portable import portable
from omada_jax.classifier.model import Model
from omada_jax.runs.estimates import workload
from omada_jax.runs.plan import make_plan

_IMAGES = 64


def of_a_prediction(model: Model) -> float:
    variables, _ = model.members([model.template()])[0]
    images = jax.ShapeDtypeStruct((_IMAGES, *model.inputs.image_shape), np.uint8)
    with portable():
        counted: Any = jax.jit(model.logits).lower(variables, images).cost_analysis()
    return model.count_passes() * counted["flops"] / _IMAGES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that experiments.run takes")
    folder, costs = parser.parse_args().data, {}
    for data in DATA:
        for table in (table for table in STUDIES["rivals"](data) if table.name == "rivals"):
            plan = None
            for label, row in table.rows.items():
                config = data.jobs(row, 1)[0].changed(data.overrides(folder)).config
                with tempfile.TemporaryDirectory() as nowhere:
                    plan = make_plan(config, nowhere, same_data_as=plan)
                    loads = workload.count(plan)
                training = sum(loads[name].operations for name in loads if name != "evaluation")
                counts = {"training": training, "prediction": of_a_prediction(plan.model)}
                costs[f"{data.name} {label}"] = {name: round(n) for name, n in counts.items()}
    COSTS.write_text(json.dumps(costs, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
