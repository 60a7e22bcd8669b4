"""What each side of a benchmark provides."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

CHECKED_STEPS = 3


@dataclasses.dataclass
class Work:
    """One side of a case.

    Attributes:
      advance: Does one unit of work, such as a training step, and may return before it is done.
      wait: Returns once all work is done.
      check: Called first, so it includes compilation. Both sides must return the same numbers.
      shared: The weights, data and settings that the peer is built from.
      flops: The arithmetic of one unit's convolutions and matrix products.
    """

    advance: Callable[[], Any]
    wait: Callable[[], Any] = lambda: None
    check: Callable[[], np.ndarray] | None = None
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)
    flops: Callable[[], float] | None = None
