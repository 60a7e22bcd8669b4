"""What a method is made of."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.struct
import jax
import numpy as np
import optax

from omada_jax.data import Dataset
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.trained import Generator
from omada_jax.runtime import devices
from omada_jax.runtime.sharing import WHOLE, Share
from omada_jax.settings import Settings

Loss = Callable[[jax.Array, jax.Array], jax.Array]


class Batch(flax.struct.PyTreeNode):
    """One ensemble member's view of the global batch, or of a device's `share` of it."""

    images: jax.Array  # float32 [batch, height, width, channels] in [0, 1].
    targets: jax.Array  # [batch, classes]; each row sums to one.
    labels: jax.Array  # The class of the real image that each row began as.
    rows: jax.Array  # That image's row in the training split.
    member: jax.Array  # Which member of a BatchEnsemble this is; otherwise 0.
    supplied: Any = None  # What this augmentation's `supply` returned for this step.
    # If set, the network blends each row's activations at this site with the reversed batch's.
    hidden_site: jax.Array | None = None
    hidden_weights: jax.Array | None = None
    feature_shift: jax.Array | None = None  # Added to a pretrained backbone's features.
    share: Share = flax.struct.field(pytree_node=False, default=WHOLE)

    def held_as(self, share: Share) -> "Batch":
        """The whole batch from a device's share, or the other way round."""
        if share == self.share:
            return self
        move = self.share.gathered if share == WHOLE else share.of
        return self.with_rows(move).replace(share=share)

    def with_rows(self, change: Callable[..., jax.Array], *others: "Batch") -> "Batch":
        """Applies `change` to each array that has an entry for each row, and to the others' too."""
        names = ("images", "targets", "labels", "rows", "hidden_weights", "feature_shift")
        arrays = [{name: getattr(batch, name) for name in names} for batch in (self, *others)]
        return self.replace(**jax.tree.map(change, *arrays))


class Augmentation:
    """One stage of a method. Most override `apply` alone.

    Every member of an ensemble has its own state, which is a tree of arrays kept in the
    checkpoint. `apply` and `observe` are compiled; the others run on the host.
    """

    # Whether crop and flip, when they are on, come after this stage and not before it.
    before_crop = False
    # Whether `augment.clean_finish` switches it off. Such a stage overrides `apply` alone.
    distorts = False
    # Whether `apply` works on one device's rows, through `batch.share`. If not, every device
    # gathers the global batch for it.
    takes_shares = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Not inherited, since what a subclass overrides may count on the whole batch.
        cls.takes_shares = vars(cls).get("takes_shares", False)

    def init(self) -> Any:
        return ()

    def supply(self, seed: tuple[int, ...], step: int, batch_size: int) -> Any:
        """Arrays that `apply` needs from the host. They must depend on the arguments alone."""
        return None

    def supply_shares(self, seed: tuple[int, ...], step: int, batch_size: int) -> Any:
        """If it `takes_shares`: what each of this host's devices needs of `supply`."""
        return devices.broadcast(self.supply(seed, step, batch_size))

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        raise NotImplementedError

    def observe(self, state: Any, batch: Batch, logits: jax.Array) -> Any:
        """The state after seeing the network's logits for the finished batch."""
        return state

    def adapt(self, state: Any, probs: np.ndarray, labels: np.ndarray) -> Any:
        """The state for the next epoch, given predictions on the validation split."""
        return state

    def mixed_classes(self, state: Any) -> np.ndarray | None:
        """For a gate: the share of each class that it lets mix."""
        return None


@dataclasses.dataclass(frozen=True)
class Ingredients:
    """What a method builds its stages from. Earlier phases give what it `needs`."""

    config: Settings
    dataset: Dataset
    omada_set: OmadaSet | None = None
    generator: Generator | None = None
    teacher: Callable[[np.ndarray], np.ndarray] | None = None  # Images to probabilities.
    own: Augmentation | None = None  # The stage that `augment.own` names.


def no_stages(_: Ingredients) -> list[Augmentation]:
    return []


@dataclasses.dataclass(frozen=True)
class Method:
    """A list of augmentations, and what they need.

    Attributes:
      sampler: The sampler of the OMADA set that the method trains on, if it does.
      batch_multiple: The batch size must be a multiple of this.
      mixup_alpha: The default of `mixup.alpha`.
      from_slides: Whether its defaults come from the CAMixup work and not the OMADA paper.
      std_aug: Whether crop and flip are on by default, under either recipe.
      small_epochs: Its epochs in the configs for a CPU.
      settings: Defaults that it brings with it, by config key.
      small_settings: More of them, in the configs for a CPU.
      photo_settings: If given, what it brings to the photos config in place of `settings`.
      needs: Phases to run first, "generator" or "teacher". A `sampler` asks for the set.
      mixes_hidden: Whether the network must offer its mixing sites.
      slides_pad: The default of `augment.pad` at the papers' scale, under `recipe=camixup`.
      check: Raises `UserError` for settings that it cannot work with.
      needs_pixels: If not, its stages also work on a frozen backbone's cached features.
      fits_head: Whether a single model on such features gets the kernel head, and no loop.
      meaning: For a name that stands for other methods, what it trains with under these settings.
      loss: From logits and targets [rows, classes] to each row's loss. `train.loss` replaces it.
    """

    build: Callable[[Ingredients], Sequence[Augmentation]]
    sampler: str | None = None
    batch_multiple: int = 1
    mixup_alpha: float | None = None
    from_slides: bool = False
    std_aug: bool = False
    small_epochs: int = 30
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    needs: Sequence[str] = ()
    mixes_hidden: bool = False
    slides_pad: int | None = None
    check: Callable[[Settings], None] = lambda config: None
    needs_pixels: Callable[[Settings], bool] = lambda config: True
    fits_head: bool = False
    small_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    photo_settings: Mapping[str, Any] | None = None
    meaning: Callable[[Settings], str] = lambda config: ""
    loss: Loss = optax.softmax_cross_entropy

    @property
    def phases(self) -> list[str]:
        return [*self.needs, *(["set"] if self.sampler else [])]

    @property
    def is_only_settings(self) -> bool:
        """Whether a baseline with the same config trains exactly as it does."""
        return self.build is no_stages and self.loss is optax.softmax_cross_entropy

    @property
    def is_baseline(self) -> bool:
        return self.is_only_settings and not self.settings
