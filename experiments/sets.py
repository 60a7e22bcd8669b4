"""What the papers' attack settings make of a finished run's generator, class and boundary apart."""

import argparse
import dataclasses
from typing import Any

import numpy as np

import omada_jax
from omada_jax.config.defaults import freeze
from omada_jax.omada.attack.omada_set import Attack
from omada_jax.omada.attack.quality import assess
from omada_jax.runs.fitness.judge import Judge

_SAMPLES = 2000
_NEARLY_EQUAL = 2  # Grey levels, on average.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the folder of an OMADA run")
    run = omada_jax.open_run(parser.parse_args().run)
    generator, dataset = run.generator(), run.dataset()
    published = freeze(omada_jax.load_config("cifar10"))
    train, judge = dataset.train, Judge(published, dataset)
    print(f"The judge is {judge.labeller.name}, right on {judge.labeller.accuracy:.0%}.")
    print("sampler  target    a path  repeats  ambiguous  label agreement  latent RMS")
    for sampler in ("uniform", "entropy"):
        for target, share in (("class", 0.0), ("boundary", 1.0)):
            for each in (4, published.attack.samples_per_path):
                changes: Any = {"boundary_fraction": share, "samples_per_path": each}
                settings = dataclasses.replace(published.attack, set_size=_SAMPLES, **changes)
                made, figures = Attack(settings, sampler, generator, train).make_set()
                figures |= assess(
                    made, generator, train.labels, False, judge.labeller.predict, judge.count
                )
                gaps = np.abs(made.images[::2].astype(int) - made.images[1::2]).mean(axis=(1, 2, 3))
                print(
                    f"{sampler:9}{target:10}{each:6}{np.mean(gaps < _NEARLY_EQUAL):9.0%}"
                    f"{figures['ambiguous']:11.0%}{figures['label_agreement']:17.2f}"
                    f"{figures['latent_rms']:12.1f}"
                )


if __name__ == "__main__":
    main()
