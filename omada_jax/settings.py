"""Every config key, as the frozen dataclasses that the layers below `runs` receive.

The values are the OMADA paper's, with WRN-28-10, where it gives them. A default here never changes:
it is what a stored run without that key did. To change new runs, edit `config/recipes.py`.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, dataclass_transform

EFFORTS = ("fast", "default", "best")
STOPS = ("generator", "set")  # The phases that a run can be told to stop after.


@dataclass_transform(frozen_default=True)
class Section(Mapping[str, Any]):
    """Each subclass is a frozen dataclass, and reads as a section of a config does."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def __getitem__(self, key: str) -> Any:
        name, _, rest = key.partition(".")
        return vars(self)[name][rest] if rest else vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def to_dict(self) -> dict[str, Any]:
        return {k: v.to_dict() if isinstance(v, Section) else v for k, v in self.items()}


class DataSettings(Section):
    source: str = "digits"  # Or "tfds:NAME", or a path.
    train_examples: int = 0  # Besides those held out for validation; 0 for all.
    validation_examples: int = 1000  # At most a fifth of the training images.
    test_examples: int = 0  # 0 for all.
    split_seed: int = 0
    image_size: int = 0  # 0 chooses from the data.
    channels: int = 0  # 1 or 3; 0 chooses from the data.
    resize: str = "crop"
    background: str = "white"  # Behind transparent pixels, and the colour of padding.
    ood_source: str = ""
    tfds_dir: str = ""  # Empty for TFDS's own folder if it has the data, else the cache.
    cache_dir: str = ""  # Empty for omada-jax under XDG_CACHE_HOME.
    path_column: str = ""  # These are for tables. Empty goes by the titles.
    label_column: str = ""
    group_column: str = ""
    soft_labels: bool = False
    image_dir: str = ""
    sheet: str = ""
    exclude: str = ""  # Patterns, or the CSV of an audit, parted by commas.
    corrections: str = ""
    keep_labels: str = ""  # Labels such as NA or -1 that are classes, parted by commas.
    group_folders: str = ""  # class/group or group/class.
    group_pattern: str = ""  # Finds the group in a file's name.
    groups_by_class: bool = False  # Whether a group's name means another object in each class.
    find_shots: bool = False  # Hold out together the images that show one object.
    ood_sets: str = ""  # NAME=SOURCE, parted by commas: unfamiliar images, scored as OpenOOD does.


class ShiftSettings(Section):
    source: str = ""  # Or "computed", "tfds:cifar10_corrupted", or a folder of .npy files.
    examples: int = 0  # Images in each of the 75 sets; 0 is all.


class ModelSettings(Section):
    net: str = "wrn"
    depth: int = 0
    width: int = 0
    init_from: str = ""
    backbone: str = ""  # A Hugging Face id or a folder. It takes the place of `net`.
    tune_blocks: int = 0  # 0 is frozen, and -1 the whole backbone.
    patch_scores: bool = False  # Whether the kernel head also looks at a picture's parts.


class TuningSettings(Section):
    """These apply where `model.tune_blocks` is not 0."""

    head_epochs: int = 0  # Of the head alone, before the blocks train.
    cache_blocks: bool = False
    must_win: bool = False


class EnsembleSettings(Section):
    kind: str = "none"
    size: int = 5
    first_member: int = 0
    dropout_rate: float = 0.3
    passes: int = 15


class TrainSettings(Section):
    epochs: int = 200
    batch_size: int = 128
    optimiser: str = "sgd"
    learning_rate: float = 0.1
    muon_rate: float = 0.03
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 5e-4
    schedule: str = "step"
    warmup_epochs: float = 0.0
    milestones: tuple[float, ...] = (0.3, 0.6, 0.8)
    decay: float = 0.1
    checkpoint: str = "best"
    backbone_rate: float = 2e-5
    class_weights: str = "none"
    validate_every: int = 1
    weight_decay_share: float = 1.0
    loss: str = ""  # "focal", or MODULE:NAME of your own. Empty is the method's: cross-entropy.
    focal_gamma: float = 3.0
    focal_hard_gamma: float = 5.0  # Where the label's probability is below 0.2.


class UncertaintySettings(Section):
    kind: str = "none"  # Or "swag", "sngp" or "mimo". It combines with any method.
    swag_start: float = 0.54
    swag_rate: float = 0.1
    swag_rank: int = 20
    swag_samples: int = 30
    sngp_bound: float = 6.0
    sngp_features: int = 1024
    sngp_amplitude: float = 0.25
    mimo_size: int = 3
    mimo_shared: float = 0.0
    mimo_repeats: int = 1


class AugmentSettings(Section):
    standard: bool = False
    pad: int = 4
    flip: bool = True
    clean_finish: float = 0.0
    own: str = ""
    warp: float = 0.0
    noise_share: float = 0.0
    regmixup: float = 0.0  # The α of a mixed copy that joins each batch; 0 for none.


class MixupSettings(Section):
    alpha: float = 0.1


class SmoothingSettings(Section):
    epsilon: float = 0.1


class CamixupSettings(Section):
    gate_on: str = "member"
    open_for: float = 0.0


class RecommendedSettings(Section):
    cutmix_share: float = 0.3
    noise_share: float = 0.03
    few_images: int = 1000
    hand_over: bool = False


class GeneratorSettings(Section):
    seed: int = 0
    steps: int = 100_000
    batch_size: int = 64
    latent_size: int = 128
    channels: int = 64
    multipliers: tuple[int, ...] = (4,)
    base_size: int = 4
    patch: int = 1
    hidden: int = 512
    discriminator_steps: int = 4
    learning_rate: float = 2e-4
    discriminator_learning_rate: float = 2e-4
    adam_b1: float = 0.0
    adam_b2: float = 0.999
    ema_decay: float = 0.9999
    classifier_weight: float = 1.0
    reconstruction_weight: float = 0.0
    augment: bool = False
    crop: int = 0
    flip: bool = False
    warp: float = 0.0
    adversarial: bool = True
    prior_weight: float = 0.01
    projection: bool = False
    own: str = ""  # MODULE:NAME of an autoencoder, which takes the place of ours.


class AttackSettings(Section):
    seed: int = 0
    steps: int = 1000
    step_size: float = 0.01
    boundary_fraction: float = 0.5
    samples_per_path: int = 4
    set_size: int = 0
    images: str = "decoded"
    teachers: int = 0
    cutoff: float = 0.0
    paths_per_image: int = 1
    warp: float = 0.0
    reencode: bool = False
    share_teachers: bool = False
    generator: str = "last"  # Or "best": which of the generator's weights make the set.
    set: str = ""  # An .npz of finished images and soft labels, which needs no generator.


class EvaluationSettings(Section):
    batch_size: int = 256
    bins: int = 15
    bootstrap: int = 200
    target_error: float = 0.05
    laplace: bool = False  # It changes no training, so a finished run can be given it.
    laplace_prior: float = 0.0  # Its precision; 0 for the highest marginal likelihood.


class DecisionSettings(Section):
    """A promise at 0 or empty is not asked for."""

    target_error: float = 0.0
    risk: float = 0.1
    coverage: float = 0.0
    per_class: bool = False
    strict_coverage: bool = False
    max_miss: str = ""
    costs: str = ""
    calibrator: str = "auto"
    class_error: str = ""  # A rate for each class's answers, or CLASS=RATE parted by commas.
    top_logit: bool = False  # Whether familiarity weighs it too. It takes a backbone.


class RuntimeSettings(Section):
    """These change no result, so they may differ between the starts of one run."""

    checkpoint_seconds: float = 120.0
    needs_accelerator: bool = False
    parts_dir: str = ""  # Searched first for MODULE:NAME. A config file sets it to its own folder.
    given_keys: str = ""  # Set by `load_config` for recommended.hand_over, which keeps these keys.
    stop_if_unfit: bool = False
    judge: str = "facebook/dinov2-small"  # Its features give a generator's KID. Empty for none.
    judged_images: int = 0  # 0 for 1,000 on an accelerator, and 256 on a CPU.
    pilot: bool = False  # Whether the run ends with the pass marks of a short trial.


class OwnSettings(dict[str, Any]):
    """The keys that a user's config adds, also as attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"The config has no key own.{key}.")
        return self[key]


class Settings(Section):
    method: str = "omada"
    seed: int = 0
    precision: str = "auto"
    data: DataSettings = DataSettings()
    shift: ShiftSettings = ShiftSettings()
    model: ModelSettings = ModelSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    train: TrainSettings = TrainSettings()
    augment: AugmentSettings = AugmentSettings()
    mixup: MixupSettings = MixupSettings()
    smoothing: SmoothingSettings = SmoothingSettings()
    camixup: CamixupSettings = CamixupSettings()
    recommended: RecommendedSettings = RecommendedSettings()
    generator: GeneratorSettings = GeneratorSettings()
    attack: AttackSettings = AttackSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    own: OwnSettings = dataclasses.field(default_factory=OwnSettings)
    decision: DecisionSettings = DecisionSettings()
    tuning: TuningSettings = TuningSettings()
    effort: str = "default"  # With a backbone: one of `EFFORTS`.
    uncertainty: UncertaintySettings = UncertaintySettings()
