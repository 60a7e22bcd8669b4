"""Measures what docs/decisions.md reports, and prints it as JSON.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. Its run is
trained under --workdir, unless it is there. `draws` needs MAPIE.
"""

import argparse
import json
import logging
from pathlib import Path

import omada_jax
from experiments.decisions import draws, runs, scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("draws", "runs", "unfamiliar", "scale"))
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--repeats", type=int, help="default: 400 draws, or 30 runs")
    parser.add_argument("--workdir", type=Path, default=Path("runs/decisions"))
    options = parser.parse_args()
    logging.getLogger("omada_jax").setLevel(logging.ERROR)
    if options.what == "scale":
        print(json.dumps(scale.measure()))
    for source in options.sets:
        if options.what == "runs":
            found = runs.whole_runs(source, options.repeats or 30)
        else:
            run = omada_jax.train(runs.config_for(source), options.workdir / Path(source).name)
            if options.what == "draws":
                found = draws.measure(run, options.repeats or 400)
            else:
                found = runs.turned_away(run, [other for other in options.sets if other != source])
        print(Path(source).name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
