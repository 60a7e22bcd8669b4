"""Measures what docs/measured.md reports, and prints it as JSON.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. Its run is
trained under --workdir, unless it is there. `maps` needs the tiles. `monitor` simulates its rows,
and so does `new-classes` without a SET.
"""

import argparse
import json
import logging
from pathlib import Path

import omada_jax
from experiments.production import class_mix, defect_maps, new_classes, spot_checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("mix", "monitor", "new-classes", "maps"))
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--target-error", type=float, default=0.02, help="for `mix`")
    parser.add_argument("--workdir", type=Path, default=Path("runs/production"))
    options = parser.parse_args()
    logging.getLogger("omada_jax").setLevel(logging.ERROR)
    if options.what == "monitor":
        print(json.dumps(spot_checks.measure()))
    if options.what == "new-classes" and not options.sets:
        print(json.dumps(new_classes.false_warnings()))
    for source in map(Path, options.sets):
        if options.what == "new-classes":
            found = new_classes.measure(source, options.workdir)
        else:
            config = omada_jax.load_config("photos", {"data.source": str(source)})
            run = omada_jax.train(config, options.workdir / source.name)
            if options.what == "mix":
                found = class_mix.measure(run, options.target_error)
            else:
                found = defect_maps.measure(run, source)
        print(source.name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
