"""Training methods. A new one is a file here and a line in `METHODS`."""

import functools
from collections.abc import Mapping
from typing import Any

from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import checks, focal
from omada_jax.methods.augmix import AugMix
from omada_jax.methods.base import Augmentation, Batch, Ingredients, Loss, Method, no_stages
from omada_jax.methods.camixup import BalancedGatedMixup, ClassGatedMixup, ForgettingGatedMixup
from omada_jax.methods.ceda import Ceda
from omada_jax.methods.clean_finish import Until
from omada_jax.methods.crop_flip import CropFlip
from omada_jax.methods.cutmix import CutMix
from omada_jax.methods.mixup import ManifoldMixup, MixAlternateRows, Mixup
from omada_jax.methods.omada import GatedOmadaHalf, LabelMode, OmadaHalf
from omada_jax.methods.regmixup import RegMixup
from omada_jax.methods.smoothing import LabelSmoothing
from omada_jax.methods.warp import Warp
from omada_jax.runtime.order import classifier_steps
from omada_jax.settings import Settings, UncertaintySettings

__all__ = ["METHODS", "Augmentation", "Batch", "Ingredients", "Method"]


# For stages that only blend, replace or relabel rows.
_anywhere = functools.partial(Method, needs_pixels=lambda config: False)


def _omada(sampler: str, label_mode: LabelMode, **more: Any) -> Method:
    def build(given: Ingredients) -> list[Augmentation]:
        assert given.omada_set is not None
        return [OmadaHalf(given.omada_set, label_mode)]

    return _anywhere(build, sampler=sampler, batch_multiple=2, **more)


def _gated_omada(given: Ingredients) -> list[Augmentation]:
    assert given.omada_set is not None
    labels, classes = given.dataset.train.labels, given.dataset.num_classes
    return [GatedOmadaHalf(given.omada_set, "soft", train_labels=labels, num_classes=classes)]


def _mixup(given: Ingredients) -> Mixup:
    return Mixup(given.config.mixup.alpha)


def _class_gated(given: Ingredients) -> Mixup:
    return ClassGatedMixup(given.config.mixup.alpha, given.dataset.num_classes)


def _balanced(given: Ingredients) -> list[Augmentation]:
    config, train = given.config, given.config.train
    open_rounds = int(config.camixup.open_for * train.epochs / train.validate_every)
    return [BalancedGatedMixup(config.mixup.alpha, given.dataset.num_classes, open_rounds)]


def _forgetting_gated(given: Ingredients) -> Mixup:
    dataset = given.dataset
    return ForgettingGatedMixup(given.config.mixup.alpha, dataset.train.labels, dataset.num_classes)


def _augmix_to_mix(given: Ingredients) -> AugMix:
    return AugMix(spare_first_member=given.config.ensemble.kind == "batch")


def _recommended(given: Ingredients) -> list[Augmentation]:
    settings = given.config.recommended
    parts = (CutMix, settings.cutmix_share), (Ceda, settings.noise_share)
    return [stage(amount) for stage, amount in parts if amount]


def _recommended_parts(config: Settings) -> str:
    own = config.recommended
    parts = {"CutMix": own.cutmix_share, "noise images": own.noise_share}
    parts |= {"a clean finish": config.augment.clean_finish}
    return ", ".join([config.train.optimiser, *(name for name in parts if parts[name])])


def _preset(key: str, value: Any, published: Mapping[str, Any] = {}, **more: Any) -> Method:
    """A baseline with crop and flip, and one key. That key adds the same to any other method."""

    def check(config: Settings) -> None:
        if not config[key] or (isinstance(value, str) and config[key] != value):
            raise UserError(
                f"The method {config.method} stands for {key}={value}, which is {config[key]!r} "
                f"here. Name it after the config's colon, as in small:{config.method}."
            )

    settings = {key: value, **published}
    return _anywhere(no_stages, std_aug=True, settings=settings, check=check, **more)


_with_augmix = functools.partial(Method, from_slides=True)
BASELINE = "base"
METHODS: dict[str, Method] = {
    BASELINE: _anywhere(no_stages, check=checks.without_crop),
    "std_aug": Method(no_stages, std_aug=True, check=checks.with_crop),
    "mixup": _anywhere(lambda given: [_mixup(given)]),
    "manifold_mixup": _anywhere(
        lambda given: [ManifoldMixup(given.config.mixup.alpha)], mixup_alpha=2.0, mixes_hidden=True
    ),
    "label_smoothing": _anywhere(
        lambda given: [LabelSmoothing(given.config.smoothing.epsilon)], check=checks.smooths
    ),
    "ceda": Method(lambda given: [Ceda()], batch_multiple=4),
    "omada": _omada("uniform", "soft"),
    "omada_h": _omada("uniform", "hard"),
    "omada_u": _omada("uniform", "uniform"),
    "omada_se": _omada("entropy", "soft"),
    "omada_se_h": _omada("entropy", "hard"),
    "omada_se_u": _omada("entropy", "uniform"),
    "camixup": _anywhere(lambda given: [_class_gated(given)], from_slides=True),
    "camixup_forgetting": _anywhere(
        lambda given: [_forgetting_gated(given)], from_slides=True, check=checks.sees_rows_once
    ),
    "augmix": _with_augmix(lambda given: [AugMix()]),
    "augmixup": _with_augmix(lambda given: [_augmix_to_mix(given), _mixup(given)]),
    "augcamixup": _with_augmix(lambda given: [_augmix_to_mix(given), _class_gated(given)]),
    "caomada": _anywhere(_gated_omada, sampler="entropy", batch_multiple=2),
    "omada_plus": _omada(
        "entropy",
        "soft",
        settings={
            "generator.adversarial": False,
            "generator.learning_rate": 2e-3,
            "generator.adam_b1": 0.9,
            "generator.classifier_weight": 3.0,
            "generator.reconstruction_weight": 30.0,
            "generator.warp": 0.8,
            "attack.warp": 0.8,
            "attack.steps": 60,
            "attack.step_size": 0.02,
            "attack.samples_per_path": 1,
            "attack.images": "difference",
            "attack.teachers": 3,
            "attack.reencode": True,
            "train.weight_decay_share": 0.5,
        },
        small_settings={
            "generator.steps": 2000,
            "generator.latent_size": 64,
            "generator.channels": 16,
            "generator.learning_rate": 0.015,
            "attack.set_size": 30_000,
        },
        photo_settings={"attack.teachers": 3, "attack.reencode": True},
    ),
    "camixup_plus": _anywhere(
        _balanced,
        from_slides=True,
        settings={"camixup.gate_on": "ensemble", "camixup.open_for": 0.75},
    ),
    "recommended": Method(
        _recommended,
        std_aug=True,
        small_epochs=60,
        settings={
            "augment.clean_finish": 0.12,
            "train.optimiser": "muon",
            "train.weight_decay": 1e-3,
            "train.schedule": "cosine",
            "train.warmup_epochs": 1.0,
            "train.checkpoint": "last",
        },
        check=checks.has_room_for_noise,
        needs_pixels=lambda config: bool(
            config.recommended.cutmix_share or config.recommended.noise_share
        ),
        fits_head=True,
        meaning=_recommended_parts,
        photo_settings={},
    ),
    "regmixup": _preset("augment.regmixup", 20.0),
    "focal": _preset("train.loss", focal.NAME),
    "swag": _preset("uncertainty.kind", "swag", small_settings={"uncertainty.swag_samples": 10}),
    "laplace": _preset("evaluation.laplace", True),
    "sngp": _preset(
        "uncertainty.kind",
        "sngp",
        {"uncertainty.sngp_amplitude": 1.0},
        small_settings={"uncertainty.sngp_amplitude": UncertaintySettings.sngp_amplitude},
    ),
    "mimo": _preset("uncertainty.kind", "mimo"),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise unknown_choice("method", name, METHODS)
    return METHODS[name]


def trains_on_features(config: Settings) -> bool:
    """Whether the backbone is frozen and no stage changes pixels, so that it can run just once."""
    model = config.model
    return bool(model.backbone) and not model.tune_blocks and not _changes_pixels(config)


def caches_blocks(config: Settings) -> bool:
    """Whether the blocks before the tuned ones run just once. `init_from` may replace those."""
    is_asked_for = config.tuning.cache_blocks and config.model.tune_blocks > 0
    return is_asked_for and not config.model.init_from and not _changes_pixels(config)


def _changes_pixels(config: Settings) -> bool:
    augment = config.augment
    if augment.standard or augment.own or augment.warp or augment.noise_share:
        return True
    return find_method(config.method).needs_pixels(config)


def fits_head(config: Settings) -> bool:
    is_single = config.ensemble.kind == "none" and not config.model.init_from
    is_changed = config.train.loss or config.augment.regmixup
    has_closed_form = find_method(config.method).fits_head and not is_changed
    return trains_on_features(config) and is_single and has_closed_form


def built_in_loss(config: Settings) -> Loss:
    """The loss of a run that brings none of its own."""
    if (train := config.train).loss != focal.NAME:
        return find_method(config.method).loss
    return functools.partial(
        focal.focal_loss, gamma=train.focal_gamma, hard_gamma=train.focal_hard_gamma
    )


def build_augmentations(given: Ingredients) -> tuple[Augmentation, ...]:
    """The method's stages and then the user's, with crop and flip among them if it is on."""
    stages, augment = find_method(given.config.method).build(given), given.config.augment
    stages = [*stages, Ceda(augment.noise_share)] if augment.noise_share else stages
    stages = [*stages, given.own] if given.own else stages
    stages = (
        *([Warp(augment.warp)] if augment.warp else []),
        *(stage for stage in stages if stage.before_crop),
        *([CropFlip(augment.pad, augment.flip)] if augment.standard else []),
        *(stage for stage in stages if not stage.before_crop),
        *([RegMixup(augment.regmixup)] if augment.regmixup else []),
        *([MixAlternateRows(1.0)] if given.config.ensemble.kind == "distilled" else []),
    )
    if not augment.clean_finish:
        return stages
    steps = classifier_steps(given.config.train, len(given.dataset.train))
    last = round(steps * (1 - augment.clean_finish))
    return tuple(Until(stage, last) if stage.distorts else stage for stage in stages)
