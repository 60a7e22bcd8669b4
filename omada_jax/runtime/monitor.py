"""A progress bar and TensorBoard logs, from the main host only."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from PIL import Image
from tqdm import tqdm

from omada_jax.errors import UserError
from omada_jax.runtime import devices

_MOST_SHOWN = 4  # More figures would not fit beside the bar.


def progress_bar(description: str, total: int, initial: int = 0, unit: str = "step") -> tqdm:
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        disable=not devices.is_main_host(),
        dynamic_ncols=True,
        # A log file keeps every redraw.
        mininterval=0.2 if sys.stderr.isatty() else 15.0,
        maxinterval=60.0,
    )


class Monitor:
    def __init__(self, workdir: epath.Path, name: str, start: int, total: int):
        self._name = name
        self._bar = progress_bar(name, total, start)
        self._folder, self._start = workdir / "tensorboard" / name, start
        self._writer: Any = None

    def advance(self) -> None:
        self._bar.update()

    def record(self, row: dict[str, Any], pictures: Mapping[str, bytes] = {}) -> None:
        scalars = {name: value for name, value in row.items() if isinstance(value, float)}
        shown = {
            name.removeprefix("validation_"): f"{value:.3f}"
            for name, value in scalars.items()
            if not name.endswith(("_loss", "_nll"))
        }
        self._bar.set_postfix(dict(list(shown.items())[:_MOST_SHOWN]), refresh=False)
        if devices.is_main_host():
            try:
                self._write(scalars, pictures, row["step"])
            except OSError as error:
                raise UserError(
                    f"Could not write in {self._folder}: {error.strerror}. Put that right and run "
                    "the same command to resume."
                ) from error

    def close(self) -> None:
        self._bar.close()
        if self._writer is not None:
            with contextlib.suppress(OSError):  # `record` has raised it already.
                self._writer.close()

    def _write(self, scalars: dict[str, float], pictures: Mapping[str, bytes], step: int) -> None:
        """Not by `SummaryWriter`, whose thread dies on a full disk and leaves the run waiting."""
        # Imported late, since it takes seconds to import PyTorch if that is installed.
        from tensorboardX import event_file_writer, record_writer, summary
        from tensorboardX.proto import event_pb2 as events

        if self._writer is None:
            record_writer.directory_check(os.fspath(self._folder))
            self._writer = event_file_writer.EventsWriter(os.fspath(self._folder / "events"))
            # This hides what a killed run logged after its last checkpoint.
            start = events.SessionLog(status=events.SessionLog.START)
            self._writer.write_event(events.Event(step=self._start + 1, session_log=start))
        entries = [summary.scalar(f"{self._name}/{name}", x) for name, x in scalars.items()]
        for name, png in pictures.items():
            pixels = np.asarray(Image.open(io.BytesIO(png)))
            entries.append(summary.image(f"{self._name}/{name}", pixels, dataformats="HWC"))
        for entry in entries:
            self._writer.write_event(events.Event(step=step, wall_time=time.time(), summary=entry))
        self._writer.flush()
