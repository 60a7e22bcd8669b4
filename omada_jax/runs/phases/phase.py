"""What a phase of a run consists of, and what the phases hand on to one another."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from omada_jax.errors import UserError, is_out_of_memory

if TYPE_CHECKING:
    from omada_jax.omada.attack.omada_set import OmadaSet
    from omada_jax.omada.generator.trained import Generator
    from omada_jax.runs.learners.learner import Trained
    from omada_jax.runs.plan import Plan
    from omada_jax.runtime import devices, loop


@dataclasses.dataclass
class Prepared:
    """What the phases so far have made. Each adds its part."""

    samples: OmadaSet | None = None
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    history: list[loop.Row] = dataclasses.field(default_factory=list)
    figures: dict[str, bytes] = dataclasses.field(default_factory=dict)
    generator: Generator | None = None
    teacher: Callable[[np.ndarray], np.ndarray] | None = None
    draws: bool = True
    trained: Trained | None = None
    kept: Plan | None = None  # The plan that `trained` comes from, if it is not the run's own.

    @property
    def ingredients(self) -> dict[str, Any]:
        return {"omada_set": self.samples, "generator": self.generator, "teacher": self.teacher}


@dataclasses.dataclass
class Trial(Prepared):
    """The same in an estimate, where each phase hands on an untrained stand-in.

    Attributes:
      validation_share: The share of the validation images that the trial's plan has kept.
      more_bytes: What the whole run will hold in the host's memory, and the trial does not.
      seconds_an_image: How long the classifier takes to predict one.
    """

    validation_share: float = 1.0
    more_bytes: int = 0
    seconds_an_image: float = 0.0


@dataclasses.dataclass(frozen=True)
class Work:
    """What a phase will do and leave behind.

    Attributes:
      rows: How many rows it feeds to each program, by names such as "classifier step".
      batch_key: The config key of the batch that the devices share.
      stored: The bytes of each thing that it writes, besides checkpoints.
      host_bytes: What it leaves in the host's memory for the later phases.
    """

    steps: int = 0
    images: int = 0
    rows: Mapping[str, float] = dataclasses.field(default_factory=dict)
    batch_key: str = ""
    checkpoint_bytes: int = 0
    stored: Mapping[str, int] = dataclasses.field(default_factory=dict)
    host_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class Phase:
    """All that the package knows of one phase. The first six fields give its result a name.

    Attributes:
      keys: The config keys, or whole sections, that its result depends on.
      splits: The splits that it reads. It reads `more_splits` under some settings only.
      after: The phases whose results it takes.
      declared: What else it depends on, such as what it takes from the method.
      changes: Its changes to the run's own settings.
      make: Does the work, or reads its stored result.
      describe: Its row of the plan, as a title and a text.
      time: Takes a few real steps, and notes how many seconds the whole will take.
      programs: What it would compile, by name, with nothing trained.
      memory_keys: The keys to lower if it does not fit a device.
      work: What it will do and store, given the programs of all the phases.
      check: While the run is planned, refuses what it takes from the user if that cannot work.
    """

    keys: str
    splits: str
    after: Callable[[ConfigDict], Sequence[str]] = lambda config: ()
    declared: Callable[[ConfigDict], Mapping[str, Any]] = lambda config: {}
    more_splits: Callable[[ConfigDict], Sequence[str]] = lambda config: ()
    changes: Callable[[ConfigDict], Mapping[str, Any]] = lambda config: {}
    make: Callable[[Plan, Prepared], None] = lambda plan, prepared: None
    describe: Callable[[Plan], tuple[str, str]] = lambda plan: ("", "")
    time: Callable[[Plan, Trial], None] = lambda plan, trial: None
    programs: Callable[[Plan, Prepared], Mapping[str, devices.Program]] = lambda plan, made: {}
    memory_keys: str = ""
    work: Callable[[Plan, Mapping[str, devices.Program]], Work] = lambda plan, programs: Work()
    check: Callable[[Plan], None] = lambda plan: None

    def reads(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{own}.") for own in self.keys.split())

    @contextlib.contextmanager
    def explaining_memory(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"The {name} ran out of device memory. Lower {self.memory_keys}; or use more "
                "devices or precision=bfloat16, or end other programs on the device. A key outside "
                "evaluation.* needs a new workdir."
            ) from error
