"""Ranks a run's images by how much a person should look at them."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from omada_jax import data
from omada_jax.audit.evidence import Evidence, gather
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.quality.checks import image_hashes
from omada_jax.data.quality.copies import find_copies, merged
from omada_jax.data.source import SPLITS, Correction
from omada_jax.data.sources.corrections import KEEP
from omada_jax.decision import familiarity
from omada_jax.runs import workdir
from omada_jax.runs.run import Run

# Of the images, the least that is listed as suspects, and as outliers.
_SUSPECTS, _OUTLIERS, _FEWEST_OUTLIERS = 0.1, 0.02, 10
# A suspect is likely wrong if its label is this improbable, and another this probable.
_IMPROBABLE, _PROBABLE = 0.1, 0.7
# Strays that resemble one another still stand out, while they are fewer than this.
_MOST_NEIGHBOURS = 50
_PROBES = 6
_EARLIER = ("file", "action", "suggested", "given")


@dataclasses.dataclass(frozen=True, eq=False)
class Audit:
    """The first three fields are as `omada audit --json` prints them, the likeliest first."""

    label_suspects: list[dict[str, Any]]
    near_copies: list[list[str]]
    outliers: list[dict[str, Any]]
    method: str
    name: str
    images: LazyImages
    entries: dict[str, dict[str, Any]]  # The `row`, `split` and `given` label of each file.
    corrections: Sequence[Correction] = ()  # Those that the run was trained with.

    def __repr__(self) -> str:
        likely = sum(suspect["likely"] for suspect in self.label_suspects)
        return (
            f"Of {len(self.images):,} images, {likely:,} are likely to have a wrong label. "
            f"Groups of copies: {len(self.near_copies):,}; across splits: {len(self.leaks):,}."
        )

    @property
    def leaks(self) -> list[list[str]]:
        return [g for g in self.near_copies if len({self.entries[f]["split"] for f in g}) > 1]

    @property
    def applied(self) -> list[Correction]:
        return [each for each in self.corrections if each.action != KEEP]

    def to_dict(self) -> dict[str, Any]:
        lists = {key: getattr(self, key) for key in ("label_suspects", "near_copies", "outliers")}
        earlier = [{key: getattr(each, key) for key in _EARLIER} for each in self.applied]
        return {"images": len(self.images), "method": self.method, **lists, "earlier": earlier}


def audit_run(run: Run | epath.PathLike, dataset: data.Dataset | None = None) -> Audit:
    """Looks at all the splits of a run's data. Give `dataset` if it came from Python."""
    run = run if isinstance(run, Run) else Run(run)
    plan = run.plan(dataset)
    splits = [getattr(plan.dataset, name) for name in SPLITS]
    hashes = [image_hashes(split.images) for split in splits]
    found = find_copies([s.images for s in splits], hashes, plan.settings.data.cache_dir, _PROBES)
    copies = np.concatenate(found)
    if all(split.copies is not None for split in splits):
        copies = merged(copies, np.concatenate([split.copies for split in splits]))
    with workdir.lock(plan.workdir):
        evidence = gather(plan, copies)

    classes, entries = plan.dataset.class_names, []
    for name, split in zip(SPLITS, splits, strict=True):
        files = split.origins or split.names or [f"{name}[{row}]" for row in range(len(split))]
        labelled = zip(files, split.labels.tolist(), strict=True)
        entries += [{"file": file, "split": name, "given": classes[n]} for file, n in labelled]
    by_copies = collections.defaultdict(list)
    for entry, number in zip(entries, copies.tolist(), strict=True):
        by_copies[number].append(entry["file"])
    return Audit(
        suspects_among(evidence.probabilities, splits, entries, classes),
        sorted((group for group in by_copies.values() if len(group) > 1), key=len, reverse=True),
        _outliers(evidence, copies, entries),
        evidence.method,
        plan.dataset.name,
        LazyImages.joined(
            [LazyImages.of(s.images, h) for s, h in zip(splits, hashes, strict=True)]
        ),
        {entry["file"]: entry | {"row": row} for row, entry in enumerate(entries)},
        plan.dataset.corrections,
    )


def suspects_among(
    probabilities: np.ndarray,
    splits: list[data.Split],
    entries: list[dict[str, Any]],
    classes: tuple[str, ...],
) -> list[dict[str, Any]]:
    """The score is 1 − the label's probability. For a soft label, it is the total variation."""
    labels = np.concatenate([split.labels for split in splits])
    scores = 1 - probabilities[np.arange(len(labels)), labels]
    if splits[0].soft_labels is not None:
        soft = np.concatenate([split.soft_labels for split in splits])
        scores = np.abs(soft - probabilities).sum(axis=1) / 2
    count = max(math.ceil(_SUSPECTS * len(labels)), int((scores > 1 - _IMPROBABLE).sum()))
    suspects = []
    for row in np.argsort(-scores, kind="stable")[:count].tolist():
        others = np.where(np.arange(len(classes)) == labels[row], -1, probabilities[row])
        likely = scores[row] > 1 - _IMPROBABLE and others.max() > _PROBABLE
        found = {"suggested": classes[others.argmax()], "score": round(float(scores[row]), 6)}
        suspects.append(entries[row] | found | {"likely": bool(likely)})
    return suspects


def _outliers(
    evidence: Evidence, copies: np.ndarray, entries: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The score is how many times the usual distance an image lies from its neighbours."""
    _, first, of_row = np.unique(copies, return_index=True, return_inverse=True)
    parts = int(np.clip(len(first) // 20, 1, _MOST_NEIGHBOURS))
    _, scores = familiarity.fit(
        evidence.descriptors, evidence.feature_groups, rows=first, parts=parts
    )
    distances = np.sqrt(1 / scores - 1)[of_row]
    distances /= np.median(distances) + 1e-12
    count = min(max(math.ceil(_OUTLIERS * len(copies)), _FEWEST_OUTLIERS), len(copies) // 5 + 1)
    return [
        entries[row] | {"score": round(float(distances[row]), 3)}
        for row in np.argsort(-distances, kind="stable")[:count].tolist()
    ]
