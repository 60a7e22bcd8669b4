"""Checkpoints. The only module that names Orbax.

A checkpoint is a flat dictionary of NumPy arrays and a JSON record. It holds no device layout, so
it opens on any number of devices and hosts.
"""

import contextlib
import dataclasses
import errno
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from omada_jax.errors import UserError
from omada_jax.runtime import devices
from omada_jax.storage import files

FORMAT_VERSION = 1
KEPT = 2
# What Orbax writes besides the values, at most.
_BYTES_AN_ARRAY, _BYTES_BESIDES = 2048, 64 << 10
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    step: int
    arrays: dict[str, np.ndarray]
    progress: dict[str, Any]


def read_latest(directory: epath.Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever saved. Changes nothing."""
    steps = sorted(_steps(directory), reverse=True)
    for step in steps:
        try:
            return _read(directory, step)
        except UserError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            _logger.warning(
                "The checkpoint %s is damaged (%s).%s",
                directory / str(step),
                _first_line(error),
                " Falling back to the one before." if step != steps[-1] else "",
            )
    if steps:
        raise UserError(
            f"No checkpoint in {directory} can be read. Restore one from a copy, or move that "
            "folder away to train this phase again."
        )
    return None


def write(directory: epath.Path, checkpoint: Checkpoint) -> None:
    """Stores one that was trained elsewhere. Every host must call this."""
    with contextlib.closing(Writer(directory, checkpoint.step - 1)) as writer:
        writer.save(checkpoint)


def latest_step(directory: epath.Path) -> int:
    """Without reading the checkpoint. It is 0 if there is none."""
    return max(_steps(directory), default=0)


class Writer:
    """Saves in the background and keeps the last two, so that one is always whole."""

    def __init__(self, directory: epath.Path, resumed_step: int):
        self._directory = directory
        if devices.is_main_host():
            _set_aside_after(directory, resumed_step)
        devices.wait_for_hosts("damaged checkpoints set aside")
        options = ocp.CheckpointManagerOptions(max_to_keep=KEPT, cleanup_tmp_directories=True)
        with self._explaining_failure():
            self._manager = ocp.CheckpointManager(directory, options=options)
        logging.getLogger("absl").addFilter(_not_a_failed_save)

    def save(self, checkpoint: Checkpoint) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "checksum": _checksum(checkpoint.arrays),
            "progress": checkpoint.progress,
        }
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave(checkpoint.arrays), record=ocp.args.JsonSave(record)
        )
        with self._explaining_failure():
            if files.is_local(self._directory) and devices.is_main_host():
                sizes = (array.nbytes + _BYTES_AN_ARRAY for array in checkpoint.arrays.values())
                _check_room(self._directory, sum(sizes) + _BYTES_BESIDES)
            self._manager.save(checkpoint.step, args=items, force=True)

    def raise_if_failed(self) -> None:
        with self._explaining_failure():
            self._manager.check_for_errors()

    def close(self) -> None:
        """Waits for the save in progress."""
        with self._explaining_failure():
            self._manager.close()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            full = any(sign in str(error) for sign in ("No space left", "quota", "too large"))
            cause = "the disk is full" if full else _first_line(error)
            raise UserError(
                f"Could not save a checkpoint in {self._directory}: {cause}. Earlier checkpoints "
                "are kept. Put that right and run the same command to resume."
            ) from error


def _not_a_failed_save(record: logging.LogRecord) -> bool:
    """Each of Orbax's threads logs a failed save at length. `Writer` raises it once."""
    return record.levelno < logging.ERROR or "orbax" not in record.pathname


def _check_room(directory: epath.Path, size: int) -> None:
    """Once a save has started, every write that fails prints a traceback that cannot be caught."""
    if shutil.disk_usage(directory).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if hasattr(os, "posix_fallocate"):  # A quota shows only when the room is asked for.
        with tempfile.TemporaryFile(dir=directory) as file:
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise


def _steps(directory: epath.Path) -> list[int]:
    if not directory.exists():
        return []
    return [
        int(path.name)
        for path in directory.iterdir()
        # On a disk, a checkpoint gets its name last. In a bucket, a marker file comes last.
        if path.name.isdigit() and (files.is_local(path) or ocp.utils.is_checkpoint_finalized(path))
    ]


def _read(directory: epath.Path, step: int) -> Checkpoint:
    path = directory / str(step)
    record = ocp.JsonCheckpointHandler().restore(path / "record")
    files.check_format(record["format_version"], FORMAT_VERSION, path)
    with contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        stored = handler.restore(path / "arrays", args=ocp.args.PyTreeRestore())
    arrays = {name: np.asarray(value) for name, value in stored.items()}
    if _checksum(arrays) != record["checksum"]:
        raise ValueError("its checksum does not match")
    return Checkpoint(step, arrays, record["progress"])


def _set_aside_after(directory: epath.Path, step: int) -> None:
    """Damaged checkpoints would stand in the way of new ones with the same step."""
    for later in (found for found in _steps(directory) if found > step):
        target = directory.parent / f"damaged-{directory.name}-{later}"
        target.rmtree(missing_ok=True)
        (directory / str(later)).rename(target)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return total


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
