"""Pieces of work that wait for one another, and processes that share them.

All that is known of a piece is read from its files, so any process may die at any moment. On
several hosts, all of them take each decision together.
"""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from etils import epath

from omada_jax.errors import Busy, UserError
from omada_jax.runs import workdir
from omada_jax.runtime import devices

_logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_TRIES = 5


@dataclasses.dataclass(frozen=True)
class Step:
    """What the user knows as a job. Two of the same kind and name are the same work.

    Attributes:
      folder: Its workdir, among the runs. It need not exist.
      after: The steps whose results it takes.
      spared: Those of `after` that it can do without, given what is stored.
      is_goal: Whether it is wanted for its own sake. Others are done only if a goal needs them.
      repeats: Whether it is done again when it is asked for by number.
    """

    kind: str
    name: str
    folder: epath.Path = dataclasses.field(compare=False)
    is_done: Callable[[], bool] = dataclasses.field(compare=False)
    do: Callable[[], None] = dataclasses.field(compare=False)
    after: Sequence["Step"] = dataclasses.field(default=(), compare=False)
    spared: Callable[[], Sequence["Step"]] = dataclasses.field(default=tuple, compare=False)
    is_goal: bool = dataclasses.field(default=False, compare=False)
    repeats: bool = dataclasses.field(default=False, compare=False)

    @property
    def lock(self) -> epath.Path:
        """A process holds it for as long as the step is its own."""
        return self.folder.parent / ".locks" / f"{self.kind}-{self.folder.name}"


class Schedule:
    """Numbers the goals and all that they wait for, each after what it waits for."""

    def __init__(self, goals: Iterable[Step]):
        self._numbers: dict[Step, int] = {}
        self._done: set[Step] = set()
        self._waited_for = ""
        for goal in goals:
            self._add(goal)
        self._steps = list(self._numbers)

    def describe(self) -> str:
        """A line for each step. launch/slurm.sh reads them."""
        missing, rows = self._missing(), []
        for number, step in enumerate(self._steps):
            if step not in missing:
                state = "finished" if self._is_done(step) else "unneeded"
            elif self._lacks(step):
                state = "waiting"
            else:
                state = "running" if _is_held(step.lock, step.folder) else "ready"
            after = ",".join(map(str, sorted({self._numbers[each] for each in step.after})))
            rows.append((str(number), state, step.kind, step.name, after and f"waits for {after}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def do_all(self) -> None:
        """Skips a step that another process holds, and waits for it when nothing else is left."""
        while missing := self._missing():
            ready = (step for step in missing if not self._lacks(step))
            if not any(self._try(step, f"{len(missing)} to go") for step in ready):
                self._wait("work that other processes hold")

    def do(self, number: int) -> None:
        """Waits for work that a living process holds, and refuses to wait for any other."""
        if not 0 <= number < len(self._steps):
            raise UserError(
                f"There is no job {number}. This comparison has jobs 0 to {len(self._steps) - 1}, "
                "which --jobs lists."
            )
        step = self._steps[number]
        if step.repeats or step in self._missing():
            while not self._try(step, f"job {number}"):
                self._wait(f"another process that is doing job {number}")
        else:
            state = "is finished" if self._is_done(step) else "is needed by no unfinished run"
            _logger.info("Nothing to do: %s, %s.", self._title(step), state)

    def _add(self, step: Step) -> None:
        if step not in self._numbers:
            for earlier in step.after:
                self._add(earlier)
            self._numbers[step] = len(self._numbers)

    def _title(self, step: Step) -> str:
        return f"job {self._numbers[step]}, {step.kind} {step.name}"

    def _is_done(self, step: Step) -> bool:
        if step not in self._done and not devices.any_host(not step.is_done())[0]:
            self._done.add(step)
        return step in self._done

    def _lacks(self, step: Step) -> list[Step]:
        lacking = [each for each in dict.fromkeys(step.after) if not self._is_done(each)]
        return [each for each in lacking if each not in step.spared()]

    def _missing(self) -> list[Step]:
        wanted = {step for step in self._steps if step.is_goal and not self._is_done(step)}
        for step in reversed(self._steps):
            if step in wanted:
                wanted.update(self._lacks(step))
        return [step for step in self._steps if step in wanted]

    def _try(self, step: Step, note: str) -> bool:
        """False if another process holds it."""
        try:
            with workdir.lock_together(step.lock):
                self._wait_for_earlier(step)
                if _is_held(step.folder):  # By `omada train`, say.
                    return False
                if step.repeats or not self._is_done(step):
                    _logger.info("Starting %s %s (%s).", step.kind, step.name, note)
                    step.do()
                    devices.wait_for_hosts("job done")
        except Busy:
            return False
        self._done.add(step)
        return True

    def _wait_for_earlier(self, step: Step) -> None:
        while lacking := self._lacks(step):
            idle = [each for each in lacking if not _is_held(each.lock, each.folder)]
            # Its process may have finished it a moment ago.
            if idle := [each for each in idle if not self._is_done(each)]:
                listed = "".join(f"  {self._title(each)}\n" for each in idle)
                raise UserError(
                    f"Job {self._numbers[step]} waits for work that is neither finished nor "
                    f"running:\n{listed}Do that first, or leave out --job to do everything."
                )
            self._wait(self._title(lacking[0]))

    def _wait(self, what: str) -> None:
        if what != self._waited_for:
            _logger.info("Waiting for %s.", what)
        self._waited_for = what
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _is_held(*folders: epath.Path) -> bool:
    return devices.any_host(devices.is_main_host() and any(map(workdir.is_held, folders)))[0]
