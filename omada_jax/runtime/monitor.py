"""A progress bar and TensorBoard logs, from the main host only."""

import os
import sys
from typing import Any

from etils import epath
from tqdm import tqdm

from omada_jax.runtime import devices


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

    def record(self, row: dict[str, Any]) -> None:
        scalars = {name: value for name, value in row.items() if isinstance(value, float)}
        shown = {
            name.removeprefix("validation_"): f"{value:.3f}"
            for name, value in scalars.items()
            if not name.endswith(("_loss", "_nll"))
        }
        self._bar.set_postfix(shown, refresh=False)
        if devices.is_main_host():
            self._writer = self._writer or self._open_writer()
            for name, value in scalars.items():
                self._writer.add_scalar(f"{self._name}/{name}", value, row["step"])

    def close(self) -> None:
        self._bar.close()
        if self._writer is not None:
            self._writer.close()

    def _open_writer(self) -> Any:
        # Imported late, since it takes seconds to import PyTorch if that is installed.
        from tensorboardX import SummaryWriter

        # Purging hides what a killed run logged after its last checkpoint.
        return SummaryWriter(os.fspath(self._folder), purge_step=self._start + 1, flush_secs=30)
