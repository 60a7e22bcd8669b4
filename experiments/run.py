"""Trains the runs whose figures are not kept yet. Start it once for each core or machine."""

import argparse
import sys
from pathlib import Path

from experiments.studies import CONFIG, DATA, STUDIES
from omada_jax import commands

_NEW_SPLIT = (
    "warning: The table {table!r} has no kept run on {data}, so it gets this release's split. "
    "Do not compare it with tables that were measured on an earlier release's."
)


def main() -> int:
    names = [data.name for data in DATA]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with the data sets that docs/results.md lists"
    )
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--on", nargs="+", choices=names, default=names)
    parser.add_argument("--workdir", type=Path, default=Path("runs/experiments"))
    arguments = parser.parse_args()
    for study in arguments.only:
        for data in (data for data in DATA if data.name in arguments.on):
            for table in STUDIES[study](data):
                # `omada compare` gives new rows the split of the kept rows beside them.
                if not data.is_begun(table):
                    print(_NEW_SPLIT.format(table=table.name, data=data.title), file=sys.stderr)
                overrides = data.overrides(arguments.data, table.has_sets)
                flags = {
                    "config": CONFIG,
                    **{f"config.{k}": v for k, v in overrides.items()},
                    "methods": ",".join(table.rows.values()),
                    "seeds": table.seeds,
                    "split": table.split,
                    "workdir": arguments.workdir / data.name,
                    "keep": data.ledger.folder,
                }
                if status := commands.main(["compare", *(f"--{k}={v}" for k, v in flags.items())]):
                    return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
