"""Settings that a method cannot work with."""

from omada_jax.errors import UserError
from omada_jax.settings import Settings


def without_crop(config: Settings) -> None:
    if config.augment.standard:
        raise UserError("base means no augmentation. For crop and flip, use the method std_aug.")


def with_crop(config: Settings) -> None:
    if not config.augment.standard:
        raise UserError("std_aug means crop and flip. To train without them, use the method base.")


def smooths(config: Settings) -> None:
    if not config.smoothing.epsilon:
        raise UserError("label_smoothing with smoothing.epsilon=0 is the method base.")


def sees_rows_once(config: Settings) -> None:
    own = config.uncertainty
    if config.augment.regmixup or (own.kind == "mimo" and own.mimo_repeats > 1):
        raise UserError(
            f"{config.method} counts how often each image is forgotten, so a batch must hold it "
            "once, and augment.regmixup and uncertainty.mimo_repeats repeat it. Use camixup."
        )


def has_room_for_noise(config: Settings) -> None:
    has_noise = config.recommended.noise_share or not config.model.backbone
    if has_noise and config.train.batch_size < 8:
        raise UserError("recommended needs train.batch_size of 8 or more: two images are noise.")
