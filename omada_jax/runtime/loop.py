"""The one training loop. It steps, evaluates, logs, saves and resumes, for any `Task`."""

import collections
import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from etils import epath

from omada_jax.errors import Stopped, UserError
from omada_jax.runtime import devices
from omada_jax.runtime.background_queue import BackgroundQueue
from omada_jax.runtime.monitor import Monitor
from omada_jax.storage import checkpoints, files

_logger = logging.getLogger(__name__)
# The loop runs this far ahead of the devices, so that they always have work queued.
_STEPS_IN_FLIGHT = 4
# Hosts must agree on when to save, and asking costs a round trip.
_STEPS_BETWEEN_POLLS = 10

Row = dict[str, Any]
# Under this key a row may hold PNG files by name. They are written, and stay out of the history.
PICTURES = "pictures"
# Takes the host state, and returns the new one and a row for the history.
Assessment = Callable[[Any], tuple[Any, Row]]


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

    def evaluate(self, state: Any, step: int) -> tuple[Any, Assessment]:
        """Queues an evaluation. Returns the device state, which it may adapt, and its host part."""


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


def picture_dir(workdir: epath.Path, task_name: str) -> epath.Path:
    return workdir / "figures" / task_name


def run(
    task: Task, settings: Settings, on_row: Callable[[list[Row]], None] | None = None
) -> Result:
    """Trains `task` to its last step, from the newest checkpoint if there is one.

    On the main host, `on_row` is given the history after each evaluation.
    """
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
        contextlib.closing(BackgroundQueue()) as background,
    ):
        books = _Books(task.name, state.host, progress, writer, monitor, settings.workdir, on_row)
        in_flight: collections.deque[Any] = collections.deque()
        device_state, last_save = devices.replicate(state.device), time.monotonic()
        del state, stored
        for done in range(start + 1, task.steps + 1):
            device_state, losses = task.step(device_state, done - 1)
            background.add(books.add_losses, done, losses)
            in_flight.append(losses)
            if len(in_flight) > _STEPS_IN_FLIGHT:
                jax.block_until_ready(in_flight.popleft())
            last = done == task.steps
            if last or done % task.evaluate_every == 0:
                device_state, assessment = task.evaluate(device_state, done)
                background.add(books.add_row, done, assessment)
            stop = due = False
            if jax.process_count() == 1 or done % _STEPS_BETWEEN_POLLS == 0:
                waited = time.monotonic() - last_save
                stop, due = devices.any_host(
                    stop_request.is_set(), waited >= settings.checkpoint_seconds
                )
            if last or stop or due:
                if last or stop or jax.process_count() > 1:
                    # Hosts meet to save, and only one thread of each may talk to the others.
                    background.finish()
                    books.save(done, device_state)
                else:
                    background.add(books.save, done, devices.snapshot(device_state), alone=True)
                last_save = time.monotonic()
            if stop:
                raise Stopped(
                    f"Stopped the {task.name} at step {done} of {task.steps}, and saved it. "
                    "Run the same command to resume."
                )
    final = State(devices.unreplicate(device_state), books.host_state)
    return Result(final, progress.history, progress.seconds)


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


@dataclasses.dataclass
class _Books:
    """The host's side of training. The background queue calls it in the order of the steps."""

    name: str
    host_state: Any
    progress: _Progress
    writer: checkpoints.Writer
    monitor: Monitor
    workdir: epath.Path
    on_row: Callable[[list[Row]], None] | None
    counted_until: float = dataclasses.field(default_factory=time.monotonic)

    def add_losses(self, step: int, losses: dict[str, list[jax.Array]]) -> None:
        sums = self.progress.loss_sums
        for name, values in devices.unreplicate(losses).items():
            value = float(np.mean(values))
            if not math.isfinite(value):
                raise diverged(self.name, step)
            sums[name] = sums.get(name, 0.0) + value
        self.progress.steps_summed += 1
        self.monitor.advance()

    def add_row(self, step: int, assessment: Assessment) -> None:
        progress = self.progress
        self.host_state, row = assessment(self.host_state)
        pictures = row.pop(PICTURES, {})
        means = {name: total / progress.steps_summed for name, total in progress.loss_sums.items()}
        progress.loss_sums, progress.steps_summed = {}, 0
        progress.history.append({"step": step, **dict(sorted(means.items())), **row})
        self.monitor.record(progress.history[-1], pictures)
        if devices.is_main_host():
            for name, png in pictures.items():
                folder = picture_dir(self.workdir, self.name)
                files.write_bytes(folder / f"{name}-{step:07d}.png", png)
            if self.on_row:
                self.on_row(progress.history)
        self.writer.raise_if_failed()

    def save(self, step: int, device_state: Any) -> None:
        arrays = files.flatten(State(devices.unreplicate(device_state), self.host_state))
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise diverged(self.name, step)
        before, self.counted_until = self.counted_until, time.monotonic()
        self.progress.seconds += self.counted_until - before
        self.writer.save(checkpoints.Checkpoint(step, arrays, dataclasses.asdict(self.progress)))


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
