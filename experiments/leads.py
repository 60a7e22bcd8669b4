"""Tries four changes to OMADA, each beside its control on pixel blends, on validation images.

    python -m experiments.leads DATA fashion --seeds 3

They start from `omada_plus` as the table of rivals has it, and share its generator and teachers.
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.studies import DATA
from omada_jax.classifier.features import Extractor
from omada_jax.classifier.model import Inputs
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.imaging.elastic_warp import elastic_warp
from omada_jax.omada.attack import paths
from omada_jax.omada.attack.labelling import Labeller, reencoding
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.attack.rendering import RENDERERS, Points
from omada_jax.omada.generator.trained import Generator
from omada_jax.runs.phases import teachers
from omada_jax.runs.phases.generator import obtain_generator
from omada_jax.runs.plan import Plan, make_plan
from omada_jax.runs.representations import backbone
from omada_jax.runtime import devices

_ROW = "omada_plus+train.epochs=12+train.weight_decay=0.002+std_aug=true+attack.share_teachers=true"
_SAMPLES, _AT_ONCE, _BACKBONE_SIDE = 10_240, 1024, 64


@dataclasses.dataclass(frozen=True)
class Lead:
    confused: bool = False  # Targets are drawn by the teachers' probabilities for the source.
    squared: bool = False  # The samples' loss is a squared error on probabilities.
    backbone: bool = False  # Half of each label comes from a pretrained ResNet-18.
    long: bool = False  # The paper's paths, decoded and sampled uniformly.
    shell: bool = False  # Each step keeps the norm that the code began with.


LEADS = {
    "none": Lead(),
    "confused": Lead(confused=True),
    "squared": Lead(squared=True),
    "backbone": Lead(backbone=True),
    "long": Lead(long=True),
    "long on the shell": Lead(long=True, shell=True),
}


def walk(generator: Generator, lead: Lead, key: jax.Array, start: Any, other: Any) -> jax.Array:
    """One point of the path from `start` to the class `other`."""
    steps, size = (1000, 0.01) if lead.long else (60, 0.02)

    def loss(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_probs = jax.nn.log_softmax(generator.pure_logits(generator.variables, z))
        return -log_probs[other], jnp.float32(1) if lead.long else paths.entropy(log_probs) + 1e-20

    def step(carried: Any, chance: jax.Array) -> tuple[Any, None]:
        z, held, total = carried
        gradient, weight = jax.grad(loss, has_aux=True)(z)
        held = jnp.where(chance * (total + weight) <= weight, z, held)
        z -= size * jnp.sign(gradient)
        z *= jnp.linalg.norm(start) / jnp.linalg.norm(z) if lead.shell else 1
        return (z, held, total + weight), None

    return jax.lax.scan(step, (start, start, 0.0), jax.random.uniform(key, (steps,)))[0][1]


def backbone_labeller(plan: Plan) -> Labeller:
    own, side, train = backbone.read("timm/resnet18.a1_in1k"), _BACKBONE_SIDE, plan.dataset.train
    extractor = Extractor(own, Inputs([side, side, 3], 0, own.expects.mean, own.expects.std))

    def features(images: np.ndarray) -> np.ndarray:
        pictures = (Image.fromarray(image.squeeze()).convert("RGB") for image in images)
        return extractor(np.array([each.resize((side, side)) for each in pictures]))

    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.005, max_iter=300))
    probe.fit(features(train.images[:5000]), train.labels[:5000])
    held_out = plan.dataset.validation
    print(
        f"The backbone is right on {probe.score(features(held_out.images), held_out.labels):.1%}."
    )
    return lambda images: probe.predict_proba(features(images))


def squared_on_samples(logits: jax.Array, targets: jax.Array) -> jax.Array:
    squared = 2 * ((jax.nn.softmax(logits) - targets) ** 2).sum(axis=-1)
    is_real = jnp.arange(len(logits)) < len(logits) // 2
    return jnp.where(is_real, optax.softmax_cross_entropy(logits, targets), squared)


def set_maker(plan: Plan) -> Callable[[Lead, bool], OmadaSet]:
    generator, teacher = obtain_generator(plan)[0], teachers.obtain(plan)[0].predict
    train, label = plan.dataset.train, reencoding(generator, teacher, plan.dataset.validation)
    pretrained = functools.cache(lambda: backbone_labeller(plan))

    @functools.cache
    def points(lead: Lead) -> list[Points]:
        rng, parts = np.random.default_rng(0), []
        keys = jax.random.split(jax.random.key(0), (2, _SAMPLES))
        walker = jax.jit(jax.vmap(functools.partial(walk, generator, lead)))
        for rows in np.arange(_SAMPLES).reshape(-1, _AT_ONCE):
            sources = rows % len(train)
            views = np.asarray(elastic_warp(keys[0, rows], train.images[sources], 0.8))
            chances = teacher(views) if lead.confused else np.ones((_AT_ONCE, 10))
            scores = np.log(chances + 1e-12) + rng.gumbel(size=chances.shape)
            scores[np.arange(_AT_ONCE), train.labels[sources]] = -np.inf
            starts, others = generator.encode(views), scores.argmax(axis=1)
            codes = np.asarray(walker(keys[1, rows], starts, others))
            parts.append(Points(codes, generator.classify(codes), starts, sources, others, views))
        print(f"Latent RMS {np.sqrt(np.mean([part.codes**2 for part in parts])):.2f}")
        return parts

    def make(lead: Lead, is_control: bool) -> OmadaSet:
        parts = points(dataclasses.replace(lead, squared=False, backbone=False))
        render = RENDERERS["blend" if is_control else "decoded" if lead.long else "difference"]
        rng = np.random.default_rng(0)
        images = np.concatenate([render(part, generator, train, rng) for part in parts])
        labels = label(images)
        labels = (labels + pretrained()(images)) / 2 if lead.backbone else labels
        sources = np.concatenate([part.sources for part in parts])
        return OmadaSet(images, labels.astype(np.float32), sources, sources)

    return make


def losses(plan: Plan, samples: OmadaSet, lead: Lead) -> np.ndarray:
    """Each validation image's NLL after training and temperature scaling."""
    task, held_out = plan.classifier_task(omada_set=samples), plan.dataset.validation
    if lead.squared:
        step = dataclasses.replace(task.pure_step, loss=squared_on_samples)
        task._update = devices.parallel(step.train_step, donate_first=True)
    states = devices.replicate(task.init().device)
    for number in range(task.steps):
        states, _ = task.step(states, number)
    logits = task.predict([states[0].variables], held_out.images)
    temperature = fit_temperature(Predictions(logits, held_out.labels)).temperature
    log_probs = special.log_softmax(logits[0] / temperature, axis=-1)
    return -log_probs[np.arange(len(held_out)), held_out.labels]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that experiments.run takes")
    parser.add_argument("name", choices=("fashion", "cifar"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--leads", nargs="+", choices=LEADS, default=list(LEADS))
    parser.add_argument("--workdir", type=Path, default=Path("runs/experiments"))
    arguments = parser.parse_args()
    (data,) = (data for data in DATA if data.name == arguments.name)
    folder = arguments.workdir / data.name / "runs" / "leads"
    plans: list[Plan] = []
    for job in data.jobs(_ROW, arguments.seeds):
        config = job.changed(data.overrides(arguments.data)).config
        plans.append(make_plan(config, folder, same_data_as=plans[0] if plans else None))
    make = set_maker(plans[0])
    for name in arguments.leads:
        sets = (make(LEADS[name], is_control) for is_control in (False, True))
        ours, control = (np.array([losses(p, s, LEADS[name]) for p in plans]) for s in sets)
        gap = ours - control
        error = np.hypot(stats.sem(gap.mean(axis=0)), gap.mean(axis=1).std() / len(gap) ** 0.5)
        print(
            f"{data.title}, {name}: decoder {ours.mean():.3f}, control {control.mean():.3f}, "
            f"difference {gap.mean():+.3f} ± {1.96 * error:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
