"""Refuses a config that cannot work, before any work starts."""

from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from omada_jax.classifier.model import ENSEMBLES
from omada_jax.classifier.uncertainty import uncertainty_for
from omada_jax.config.defaults import freeze
from omada_jax.config.loading import flatten
from omada_jax.config.modules import is_own
from omada_jax.data import ood_sets
from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import find_method, fits_head, trains_on_features
from omada_jax.networks import build_network
from omada_jax.omada.attack.rendering import RENDERERS
from omada_jax.runtime import devices
from omada_jax.settings import EFFORTS

_NAMES: dict[str, Sequence[str]] = {
    "precision": ("auto", "float32", "bfloat16"),
    "effort": EFFORTS,
    "ensemble.kind": ENSEMBLES,
    "train.optimiser": ("sgd", "muon", "adamw"),
    "train.class_weights": ("none", "balanced"),
    "train.schedule": ("step", "cosine"),
    "train.checkpoint": ("best", "last"),
    "camixup.gate_on": ("member", "ensemble"),
    "attack.images": tuple(RENDERERS),
    "attack.generator": ("last", "best"),
}
# What the values must be, the test, and the keys. Tuples are tested item by item.
_RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "above 0",
        lambda value: value > 0,
        "train.epochs train.learning_rate train.decay mixup.alpha ensemble.size ensemble.passes "
        "generator.steps generator.channels generator.patch generator.hidden "
        "generator.discriminator_steps generator.learning_rate generator.classifier_weight "
        "generator.discriminator_learning_rate attack.steps attack.step_size "
        "attack.samples_per_path evaluation.batch_size evaluation.bins train.muon_rate "
        "train.backbone_rate attack.paths_per_image train.validate_every "
        "uncertainty.swag_samples uncertainty.sngp_bound uncertainty.sngp_features "
        "uncertainty.sngp_amplitude uncertainty.mimo_repeats uncertainty.swag_start "
        "uncertainty.swag_rate",
    ),
    (
        "at least 2",
        lambda value: value >= 2,
        "train.batch_size generator.batch_size generator.latent_size uncertainty.swag_rank "
        "uncertainty.mimo_size",
    ),
    ("-1 or more", lambda value: value >= -1, "model.tune_blocks"),
    ("at least 4", lambda value: value >= 4, "generator.base_size"),
    ("whole and above 0", lambda n: n > 0 and isinstance(n, int), "generator.multipliers"),
    (
        "0 or more",
        lambda value: value >= 0,
        "model.depth model.width train.weight_decay train.warmup_epochs augment.pad "
        "generator.reconstruction_weight attack.set_size evaluation.bootstrap "
        "runtime.checkpoint_seconds generator.crop attack.teachers generator.prior_weight "
        "recommended.few_images tuning.head_epochs runtime.judged_images augment.regmixup "
        "train.focal_gamma train.focal_hard_gamma evaluation.laplace_prior",
    ),
    (
        "from 0 to 2147483647",
        lambda value: 0 <= value < 2**31,
        "seed generator.seed attack.seed ensemble.first_member",
    ),
    (
        "at least 0 and below 1",
        lambda value: 0 <= value < 1,
        "train.momentum smoothing.epsilon ensemble.dropout_rate generator.adam_b1 "
        "generator.adam_b2 generator.ema_decay augment.clean_finish attack.cutoff "
        "camixup.open_for uncertainty.mimo_shared uncertainty.swag_start",
    ),
    ("between 0 and 1", lambda value: 0 < value < 1, "evaluation.target_error decision.risk"),
    (
        "between 0 and 1, or 0 for none",
        lambda value: 0 <= value < 1,
        "decision.target_error decision.coverage",
    ),
    (
        "from 0 to 1",
        lambda value: 0 <= value <= 1,
        "attack.boundary_fraction recommended.cutmix_share train.weight_decay_share",
    ),
    ("from 0 to 3", lambda value: 0 <= value <= 3, "augment.warp generator.warp attack.warp"),
    (
        "from 0 to 0.5",
        lambda value: 0 <= value <= 0.5,
        "recommended.noise_share augment.noise_share",
    ),
    ("fractions of the run, from 0 to 1", lambda value: 0 <= value <= 1, "train.milestones"),
]


def check_config(config: ConfigDict) -> None:
    _check_values(flatten(config))
    ood_sets.sources(freeze(config).data)
    if not is_own(config.model.net):
        build_network(config.model.net, 2, config.model.depth, config.model.width)
    method = find_method(config.method)
    method.check(freeze(config))
    uncertainty_for(freeze(config))
    _check_combination(config)
    _check_backbone(config)
    if fits_head(freeze(config)):
        return  # It has no batches.
    if config.train.batch_size % method.batch_multiple:
        raise UserError(
            f"{config.method} splits each batch in {method.batch_multiple}, so train.batch_size "
            f"must be a multiple of that, not {config.train.batch_size}."
        )
    devices.check_divides("train.batch_size", config.train.batch_size, method.batch_multiple)
    if {"generator", "set"} & set(method.phases):
        devices.check_divides("generator.batch_size", config.generator.batch_size)


def _check_values(values: dict[str, Any]) -> None:
    for key, names in _NAMES.items():
        if values[key] not in names:
            raise unknown_choice(key, values[key], names)
    for wanted, test, keys in _RANGES:
        for key in keys.split():
            items = values[key] if isinstance(values[key], tuple) else [values[key]]
            if not all(map(test, items)):
                raise UserError(f"{key} must be {wanted}, not {values[key]}.")
    if not values["generator.multipliers"]:
        raise UserError("generator.multipliers needs at least one number.")


def _check_combination(config: ConfigDict) -> None:
    ensemble, augment = config.ensemble, config.augment
    if augment.standard and not augment.pad and not augment.flip:
        raise UserError("Crop and flip are on, but augment.pad is 0 and augment.flip is false.")
    if augment.noise_share and config.train.batch_size < 8:
        raise UserError("augment.noise_share needs train.batch_size of 8 or more.")
    if ensemble.kind in ("deep", "batch", "distilled") and ensemble.size < 2:
        raise UserError("An ensemble needs ensemble.size of 2 or more. For one, use ensemble=none.")
    if ensemble.kind == "distilled" and config.model.backbone:
        raise UserError(
            "ensemble=distilled is for networks that train on pixels. On a frozen backbone, "
            "ensemble=deep already predicts with one pass through the backbone."
        )
    if ensemble.kind == "distilled" and find_method(config.method).mixes_hidden:
        raise UserError(
            "The teachers of ensemble=distilled label images, and Manifold Mixup mixes hidden "
            "activations. Use plain Mixup."
        )
    if not config.generator.adversarial and not config.generator.reconstruction_weight:
        raise UserError(
            "With generator.adversarial=false, only reconstruction trains the decoder. Set "
            "generator.reconstruction_weight to about 30."
        )
    if config.generator.own and config.attack.set:
        raise UserError("attack.set needs no generator, so give it or generator.own, and not both.")
    if config.model.backbone and (config.generator.own or config.attack.set):
        raise UserError(
            "With a backbone, OMADA works on its features, so generator.own and attack.set cannot "
            "be used. Choose a config that trains a network on the pixels, such as small."
        )
    if ensemble.kind == "dropout" and not ensemble.dropout_rate:
        raise UserError("MC-dropout needs ensemble.dropout_rate above 0, or all passes agree.")


def _check_backbone(config: ConfigDict) -> None:
    model, has_set = config.model, "set" in find_method(config.method).phases
    if not model.backbone:
        if model.tune_blocks:
            raise UserError("model.tune_blocks needs a model.backbone, as the photos config has.")
        if config.effort != "default":
            raise UserError(
                f"effort={config.effort} chooses among pretrained backbones and image sizes, so it "
                "needs the photos config. Otherwise, train.epochs sets how long a run takes."
            )
    elif config.effort == "best" and model.init_from:
        raise UserError(
            "model.init_from fixes the backbone and the size, so effort cannot be best."
        )
    elif is_own(model.net):
        raise UserError(f"Give model.backbone or model.net={model.net}, and not both.")
    elif config.attack.warp and has_set:
        raise UserError("With a backbone, paths start from features, so attack.warp must be 0.")
    elif config.attack.teachers and has_set and not trains_on_features(freeze(config)):
        raise UserError(
            "With a backbone, attack.teachers label features, so they need "
            "model.tune_blocks=0 and no crop, flip or stage of your own."
        )
