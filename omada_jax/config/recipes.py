"""The settings that follow from the choices: at the papers' scale, at a laptop's, for photos."""

import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config.choices import Choices, parse_choices
from omada_jax.config.defaults import default_config, freeze
from omada_jax.errors import UserError
from omada_jax.methods import find_method, trains_on_features

DEFAULT_BACKBONE = "facebook/dinov2-small"
# OMADA's Table A1: weight decay, epochs, the epochs at which the rate drops, batch size.
_TABLE_A1 = {
    "densenet": (1e-4, 300, (150, 255), 64),
    "wrn": (5e-4, 200, (60, 120, 160), 128),
    "vgg": (1e-4, 160, (80, 120), 128),
    "resnext": (5e-4, 300, (150, 255), 128),
}
# Depth and width of each network on a CPU.
_NARROW = {"densenet": (22, 8), "wrn": (10, 1), "vgg": (0, 8), "resnext": (11, 4)}
# The networks keep their sizes, so that a pilot also shows whether they fit the devices.
_PILOT = {
    "generator.steps": 3000,
    "attack.paths_per_image": 1,
    "train.epochs": 3,
    "runtime.pilot": True,
    "runtime.checkpoint_seconds": 120.0,
}


def _chosen(choices: Choices, default_net: str) -> ConfigDict:
    config = default_config()
    config.method = choices.method
    config.model.net = choices.net or default_net
    config.ensemble.kind = choices.ensemble
    config.augment.standard = choices.std_aug
    config.model.tune_blocks = choices.tune_blocks
    if choices.recipe == "camixup" or choices.ensemble == "batch":
        config.ensemble.size = 4
    if choices.recipe == "camixup":
        config.mixup.alpha = 1.0
        config.train.checkpoint = "last"
    config.mixup.alpha = find_method(choices.method).mixup_alpha or config.mixup.alpha
    return config


def _with(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    config.update_from_flattened_dict(dict(settings))
    return config


def paper_config(choices: str, source: str) -> ConfigDict:
    """The published settings. They need an accelerator."""
    chosen = parse_choices(choices)
    config = _chosen(chosen, default_net="wrn")
    config.data.source = source
    config.runtime.update(needs_accelerator=True, checkpoint_seconds=600.0, stop_if_unfit=True)
    train = config.train
    decay, epochs, drops, train.batch_size = _TABLE_A1.get(config.model.net, _TABLE_A1["wrn"])
    if config.model.net == "densenet":
        config.ensemble.dropout_rate = 0.2
    if chosen.recipe == "camixup":
        config.data.validation_examples = 2500
        config.augment.pad = find_method(chosen.method).slides_pad or 2
        train.update(nesterov=True, warmup_epochs=1.0, decay=0.2, batch_size=128)
        decay, epochs, drops = 4e-4, 200, (60, 120, 160)
        if chosen.ensemble == "batch":
            decay, epochs, drops = 6e-4, 250, (100, 200, 225)
        elif chosen.ensemble == "dropout":
            config.ensemble.dropout_rate, train.learning_rate = 0.1, 0.05
    train.update(weight_decay=decay, epochs=epochs, milestones=tuple(at / epochs for at in drops))
    method = find_method(chosen.method)
    if method.sampler:
        # Points of one path are nearly one image, and the paper's supply of samples is unlimited.
        config.attack.update(samples_per_path=1, paths_per_image=16, boundary_fraction=0.0)
        config.generator.projection = True
    _with(config, method.settings)
    return _with(config, _PILOT) if chosen.pilot else config


def _without_pilot(chosen: Choices) -> Choices:
    if chosen.pilot:
        raise UserError(
            "A pilot is a short trial of the papers' settings, as in --config=cifar100:pilot. "
            "This config is short already, so leave the word out."
        )
    return chosen


def small_config(choices: str, source: str = "") -> ConfigDict:
    """Settings for a few thousand images of about 32×32 on a CPU."""
    config = _chosen(_without_pilot(parse_choices(choices)), default_net="small")
    config.data.source = source
    config.model.depth, config.model.width = _NARROW.get(config.model.net, (0, 0))
    config.ensemble.dropout_rate = 0.2
    config.augment.pad = 2
    config.train.epochs = find_method(config.method).small_epochs
    config.train.update(batch_size=64, nesterov=True, schedule="cosine", warmup_epochs=1.0)
    config.generator.update(
        steps=2000,
        latent_size=32,
        channels=32,
        multipliers=(1, 2),
        base_size=8,
        patch=2,
        hidden=128,
        discriminator_steps=1,
        learning_rate=1e-3,
        discriminator_learning_rate=1e-3,
        adam_b1=0.5,
        ema_decay=0.99,
        classifier_weight=3.0,
        reconstruction_weight=30.0,
    )
    # Paths arrive within about 100 steps. A small decoder makes noise of the codes far beyond.
    config.attack.steps = 150
    config.runtime.checkpoint_seconds = 30.0
    method = find_method(config.method)
    return _with(config, {**method.settings, **method.small_settings})


def photo_config(choices: str, source: str = "") -> ConfigDict:
    """Settings for photos, on a pretrained backbone. The default method is `recommended`."""
    names_method = choices.strip(" ,") and "=" not in choices.strip(" ,").partition(",")[0]
    chosen = _without_pilot(parse_choices(choices if names_method else f"recommended,{choices}"))
    if chosen.net:
        raise UserError(
            f"The photos config has a pretrained backbone in the place of net={chosen.net}. Set "
            "model.backbone, or use --config=small to train that network from nothing."
        )
    config, method = _chosen(chosen, default_net="small"), find_method(chosen.method)
    config.data.update(source=source, resize="stretch", find_shots=True)
    config.model.update(backbone=DEFAULT_BACKBONE, patch_scores=True)
    config.decision.top_logit = True
    config.ensemble.dropout_rate = 0.2
    config.recommended.update(cutmix_share=0.0, noise_share=0.0)
    config.augment.pad = 8
    # A crop would send every image through the frozen blocks again in each epoch.
    is_asked_for = re.search(r"std_aug\s*=", choices) or (method.is_baseline and method.std_aug)
    config.augment.standard = chosen.std_aug and bool(chosen.tune_blocks < 0 or is_asked_for)
    config.train.update(optimiser="adamw", learning_rate=1e-3, weight_decay=0.05, checkpoint="last")
    config.train.update(epochs=20, batch_size=64, schedule="cosine", warmup_epochs=1.0)
    if not trains_on_features(freeze(config)):
        config.train.update(epochs=5, batch_size=16, warmup_epochs=0.5)
        config.evaluation.batch_size = 16
    if chosen.tune_blocks:
        config.tuning.update(head_epochs=10, cache_blocks=True, must_win=True)
        config.train.learning_rate = 1e-4
    if 0 < chosen.tune_blocks <= 2:
        config.train.backbone_rate = 2e-4
    config.generator.update(steps=400, hidden=256, learning_rate=1e-3)
    config.attack.update(steps=20, step_size=0.03, samples_per_path=2)
    config.runtime.checkpoint_seconds = 60.0
    _with(config, method.settings if method.photo_settings is None else method.photo_settings)
    if not trains_on_features(freeze(config)):
        config.attack.teachers = 0  # They label features, which only a frozen backbone keeps.
    return config
