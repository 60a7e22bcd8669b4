"""A comparison's generators, teachers and sets. Each has a workdir of its own among the runs.

It is made and stored there, and the runs that need it refer to that copy.
"""

import dataclasses
from typing import Any

from etils import epath

from omada_jax.runs import identity, pipeline, reuse
from omada_jax.runs.phases import explained, teachers
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices
from omada_jax.storage import artefacts, files

# An artefact is stored before it is judged. This file says that it was not found unfit.
_PASSED = "passed"


@dataclasses.dataclass(frozen=True)
class SharedWork:
    phase: str
    recipe: dict[str, Any]
    runs: epath.Path

    @property
    def name(self) -> str:
        return artefacts.name_for(self.phase, self.recipe)

    @property
    def folder(self) -> epath.Path:
        return self.runs / self.name

    def is_made(self) -> bool:
        return (self.folder / _PASSED).exists() and artefacts.is_whole(self._artefact(self.folder))

    def make(self, for_run: Plan) -> None:
        plan = dataclasses.replace(for_run, workdir=self.folder)
        if devices.is_main_host():
            (self.folder / _PASSED).unlink(missing_ok=True)
            # Another run may have begun it, whose settings differ in keys that do not matter here.
            files.write_json(self.folder / "config.json", plan.record)
            # A run that an earlier release trained may hold it already.
            for copy in reuse.copies(self.folder, self.phase, self.recipe):
                if artefacts.is_whole(copy):
                    artefacts.refer(self._artefact(self.folder), copy)
                    break
        refer_to(needed_by(plan, self.phase), self.folder)
        if self.phase == "teacher":
            with plan.claimed(), explained("teacher"):
                teachers.obtain_one(plan, self.recipe["member"])
        else:
            pipeline.run(plan, until=self.phase)
        if devices.is_main_host():
            files.write_bytes(self.folder / _PASSED, b"")

    def is_in(self, run: epath.Path) -> bool:
        """The run refers to it, or has a copy from an earlier release."""
        return any(map(artefacts.is_whole, reuse.copies_in(run, self.phase, self.recipe)))

    def lend_to(self, run: epath.Path) -> None:
        if not self.is_in(run):
            artefacts.refer(self._artefact(run), self._artefact(self.folder))

    def _artefact(self, run: epath.Path) -> epath.Path:
        return artefacts.folder_of(run, self.name)


def needed_by(plan: Plan, phase: str = "classifier") -> list[SharedWork]:
    return [
        SharedWork(earlier, recipe, plan.workdir.parent)
        for earlier in identity.phases_before(phase, plan.config)
        for recipe in (
            teachers.recipes(plan)
            if earlier == "teacher"
            else [identity.recipe(earlier, plan.record)]
        )
    ]


def refer_to(works: list[SharedWork], run: epath.Path) -> None:
    """The run's phases then find them as if they were its own, and copy nothing."""
    if devices.is_main_host():
        for work in works:
            work.lend_to(run)
    devices.wait_for_hosts("references written")
