"""Measures what docs/measured.md reports, and prints it as JSON.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. Its run is
trained under --workdir, unless it is there. `draws` needs MAPIE. `groups` and `audited` keep the
features there instead, and `groups` without a SET simulates its rows.
"""

import argparse
import json
import logging
from pathlib import Path

import omada_jax
from experiments.decisions import audited, groups, runs, scale
from experiments.decisions.heads import Photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what", choices=("draws", "runs", "unfamiliar", "scale", "groups", "audited")
    )
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--repeats", type=int, help="default: 400 draws, 30 runs or 40 audits")
    parser.add_argument("--target-error", type=float, default=0.05, help="for `audited`")
    parser.add_argument("--workdir", type=Path, default=Path("runs/decisions"))
    options = parser.parse_args()
    logging.getLogger("omada_jax").setLevel(logging.ERROR)
    if options.what == "scale":
        print(json.dumps(scale.measure()))
    if options.what == "groups" and not options.sets:
        print(json.dumps(groups.simulated(options.repeats or 400)))
    for source in options.sets:
        if options.what == "runs":
            found = runs.whole_runs(source, options.repeats or 30)
        elif options.what == "groups":
            found = groups.of_photos(Photos.of(source, options.workdir), options.repeats or 400)
        elif options.what == "audited":
            photos = Photos.of(source, options.workdir)
            found = audited.measure(photos, options.target_error, options.repeats or 40)
        else:
            run = omada_jax.train(runs.config_for(source), options.workdir / Path(source).name)
            if options.what == "draws":
                from experiments.decisions import draws

                found = draws.measure(run, options.repeats or 400)
            else:
                found = runs.turned_away(run, [other for other in options.sets if other != source])
        print(Path(source).name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
