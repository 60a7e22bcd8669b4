"""The one training loop. It steps, evaluates, logs, saves and resumes, for any `Task`."""

import collections
import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from etils import epath

from omada_jax.errors import Stopped, UserError
from omada_jax.runtime import checkpoints, devices, files
from omada_jax.runtime.monitor import Monitor

_logger = logging.getLogger(__name__)
# Losses are read this many steps late, so that the devices always have work queued.
_STEPS_IN_FLIGHT = 4
# Hosts must agree on when to save, and asking costs a round trip.
_STEPS_BETWEEN_POLLS = 10

Row = dict[str, Any]


class State(NamedTuple):
    device: Any  # Replicated while training.
    host: Any  # Arrays that no step needs, such as the best weights so far.


class Task(Protocol):
    name: str
    steps: int
    evaluate_every: int

    def init(self) -> State:
        """The state before the first step, not yet replicated."""

    def step(self, state: Any, step: int) -> tuple[Any, dict[str, list[jax.Array]]]:
        """Queues one update. Returns the device state, and replicated losses to average."""

    def evaluate(self, state: State, step: int) -> tuple[State, Row]:
        """Returns the state, which evaluation may adapt, and a row for the history."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """Where a run's phases keep their checkpoints and logs, and how often they save."""

    workdir: epath.Path
    checkpoint_seconds: float = 120.0


class Result(NamedTuple):
    state: State  # As NumPy arrays.
    history: list[Row]
    seconds: float  # Summed over every start of the run.


def checkpoint_dir(workdir: epath.Path, task_name: str) -> epath.Path:
    return workdir / "checkpoints" / task_name


def run(task: Task, settings: Settings) -> Result:
    """Trains `task` to its last step, from the newest checkpoint if there is one."""
    directory = checkpoint_dir(settings.workdir, task.name)
    stored = checkpoints.read_latest(directory)
    if stored is None:
        start, state, progress = 0, task.init(), _Progress()
    else:
        start, progress = stored.step, _Progress(**stored.progress)
        state = files.unflatten_like(jax.eval_shape(task.init), stored.arrays)
        if start == task.steps:
            return Result(state, progress.history, progress.seconds)
        _logger.info("Resuming the %s at step %d of %d.", task.name, start, task.steps)
    with (
        _stop_requests() as stop_request,
        contextlib.closing(checkpoints.Writer(directory, start)) as writer,
        contextlib.closing(Monitor(settings.workdir, task.name, start, task.steps)) as monitor,
    ):
        state = State(devices.replicate(state.device), state.host)
        losses = _LossQueue(task.name, progress)
        last_save = time.monotonic()
        for done in range(start + 1, task.steps + 1):
            device_state, step_losses = task.step(state.device, done - 1)
            state = State(device_state, state.host)
            losses.put(done, step_losses)
            monitor.advance()
            last = done == task.steps
            if last or done % task.evaluate_every == 0:
                losses.drain()
                state, row = task.evaluate(state, done)
                monitor.record(progress.add_row(done, row))
                writer.raise_if_failed()
            stop = due = False
            if jax.process_count() == 1 or done % _STEPS_BETWEEN_POLLS == 0:
                waited = time.monotonic() - last_save
                stop, due = devices.any_host(
                    stop_request.is_set(), waited >= settings.checkpoint_seconds
                )
            if last or stop or due:
                losses.drain()
                progress.seconds += time.monotonic() - last_save
                last_save = time.monotonic()
                snapshot = State(devices.unreplicate(state.device), state.host)
                arrays = files.flatten(snapshot)
                if not all(np.isfinite(array).all() for array in arrays.values()):
                    raise diverged(task.name, done)
                writer.save(checkpoints.Checkpoint(done, arrays, dataclasses.asdict(progress)))
            if stop:
                raise Stopped(
                    f"Stopped the {task.name} at step {done} of {task.steps}, and saved it. "
                    "Run the same command to resume."
                )
    return Result(snapshot, progress.history, progress.seconds)


def diverged(name: str, step: int) -> UserError:
    return UserError(
        f"The {name}'s loss or weights became non-finite at step {step}, so the run stopped. "
        "Checkpoints from before that are kept. Try a lower learning rate, in a new workdir."
    )


@dataclasses.dataclass
class _Progress:
    """What a checkpoint holds besides arrays."""

    history: list[Row] = dataclasses.field(default_factory=list)
    loss_sums: dict[str, float] = dataclasses.field(default_factory=dict)
    steps_summed: int = 0
    seconds: float = 0.0

    def add_row(self, step: int, row: Row) -> Row:
        means = {name: total / self.steps_summed for name, total in self.loss_sums.items()}
        self.loss_sums, self.steps_summed = {}, 0
        self.history.append({"step": step, **means, **row})
        return self.history[-1]


class _LossQueue:
    """Adds up the losses of steps as they finish, and stops on one that is not finite."""

    def __init__(self, name: str, progress: _Progress):
        self._name, self._progress = name, progress
        self._waiting: collections.deque[tuple[int, Any]] = collections.deque()

    def put(self, step: int, losses: dict[str, list[jax.Array]]) -> None:
        self._waiting.append((step, losses))
        self.drain(leave=_STEPS_IN_FLIGHT)

    def drain(self, leave: int = 0) -> None:
        sums = self._progress.loss_sums
        while len(self._waiting) > leave:
            step, losses = self._waiting.popleft()
            for name, values in devices.unreplicate(losses).items():
                value = float(np.mean(values))
                if not math.isfinite(value):
                    raise diverged(self._name, step)
                sums[name] = sums.get(name, 0.0) + value
            self._progress.steps_summed += 1


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request to save and stop. A second Ctrl-C stops at once."""
    request = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return

    def handle(number: int, _frame: object) -> None:
        if request.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
