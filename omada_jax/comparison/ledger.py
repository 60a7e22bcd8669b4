"""`--keep`: a folder of finished runs' figures, small enough to commit.

A run whose figures are there is not trained again, wherever its workdir and its data have gone.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from omada_jax.comparison.entries import Job
from omada_jax.comparison.finished import SPLITS, Finished, read_run
from omada_jax.errors import UserError
from omada_jax.runs import identity, workdir
from omada_jax.storage import files

FORMAT_VERSION = 1
# Draws only give a variance, and are most of a file.
_DRAW_DECIMALS = 4


@dataclasses.dataclass(frozen=True)
class Ledger:
    folder: epath.Path

    def __post_init__(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"{self.folder} is a file. Give --keep a folder.")

    def holds(self, job: Job) -> bool:
        return self._path(job).exists()

    def add(self, job: Job, run: epath.Path) -> None:
        record = workdir.read_record(run)
        entry = {
            "format_version": FORMAT_VERSION,
            "settings": identity.changed_settings(
                job.without_locations().config, job.parts.contents
            ),
            "fingerprints": record["dataset"]["fingerprints"],
            "versions": record["versions"],
            "devices": files.read_json(run / "timing.json")["devices"],
        }
        for split in SPLITS:
            found = read_run(run, split)
            draws = {name: np.round(v, _DRAW_DECIMALS).tolist() for name, v in found.draws.items()}
            entry[split] = vars(dataclasses.replace(found, draws=draws))
        lines = [f"{json.dumps(key)}: {_compact(value)}" for key, value in entry.items()]
        files.write_bytes(self._path(job), ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def read(self, job: Job, split: str) -> Finished:
        return Finished(**self._entry(job)[split])

    def record(self, job: Job) -> dict[str, Any]:
        return self._entry(job) if self.holds(job) else {}

    def trained_on(self, job: Job) -> list[str]:
        return [self._entry(job)["fingerprints"].get("train", "")] if self.holds(job) else []

    def check(self, job: Job, fingerprints: Mapping[str, str]) -> None:
        if self.holds(job) and self._entry(job)["fingerprints"] != fingerprints:
            raise UserError(
                f"{self._path(job)} holds figures for other images. Give --keep a folder for "
                "each data set."
            )

    def _entry(self, job: Job) -> dict[str, Any]:
        path = self._path(job)
        entry = files.read_json(path)
        if isinstance(entry, dict) and "format_version" in entry:
            files.check_format(entry["format_version"], FORMAT_VERSION, path)
            fields = {field.name for field in dataclasses.fields(Finished)}
            parts = [entry.get(split) for split in SPLITS]
            if "fingerprints" in entry and all(
                isinstance(part, dict) and {*part, "details"} == fields for part in parts
            ):
                return entry
        raise UserError(f"{path} does not hold a run's figures. Remove it to train that run again.")

    def _path(self, job: Job) -> epath.Path:
        return self.folder / f"{job.without_locations().name}.json"


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
