"""Which of a data set's images are copies of one another."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from omada_jax.data.checks import image_hashes
from omada_jax.data.dataset import Dataset
from omada_jax.data.source import SPLITS


@dataclasses.dataclass(frozen=True, eq=False)
class Copies:
    """For each split, the hashes of its images, and numbers that copies share."""

    hashes: Mapping[str, np.ndarray]
    groups: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, dataset: Dataset) -> "Copies":
        hashes = {split: image_hashes(getattr(dataset, split).images) for split in SPLITS}
        return cls(hashes, hashes)

    @property
    def of_test_elsewhere(self) -> np.ndarray:
        others = np.concatenate([self.groups["train"], self.groups["validation"]])
        return np.isin(self.groups["test"], others)
