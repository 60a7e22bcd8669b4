"""Which of a run's images count as one object: given groups, found shots and suspected ones."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax.classifier.suspected_shots import Suspicion
from omada_jax.data import Dataset
from omada_jax.data.dataset import joined
from omada_jax.data.quality.copies import merged
from omada_jax.data.quality.shots import renumbered
from omada_jax.runs import splits

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan


@dataclasses.dataclass(frozen=True, eq=False)
class Objects:
    """`shots` cover the three splits, and are None unless `data.find_shots` is set."""

    shots: np.ndarray | None
    suspicion: Suspicion | None

    @classmethod
    def of(cls, plan: Plan) -> Objects:
        suspicion = plan.features.suspicion if plan.features else None
        return cls(joined(splits.of(plan.dataset), "shots"), suspicion)

    def cautious(self, dataset: Dataset) -> Dataset:
        """The data set, with suspected shots taken as found ones."""
        if self.shots is None or not (self.suspicion and self.suspicion.is_raised):
            return dataset
        suspected = -1 - np.arange(len(self.shots))  # Test images are not examined.
        suspected[: len(self.suspicion.groups)] = self.suspicion.groups
        return renumbered(dataset, merged(self.shots, suspected))

    def metrics(self) -> dict[str, Any]:
        if self.shots is None:
            return {}
        sizes = np.unique(self.shots, return_counts=True)[1]
        found = {"images": len(self.shots), "objects": len(sizes), "largest": int(sizes.max())}
        return {"shots": found | (self.suspicion.figures() if self.suspicion else {})}

    def warning(self) -> str | None:
        return self.suspicion.warning() if self.suspicion and self.suspicion.is_raised else None
