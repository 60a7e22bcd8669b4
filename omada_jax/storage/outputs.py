"""Every output is written whole or not at all, and never over a user's own file. Loads no JAX."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock
from etils import epath

from omada_jax.errors import Busy, UserError
from omada_jax.storage import edits

# If TensorFlow is installed, epath would load it to reach a bucket. It decides at its first path.
os.environ.setdefault("EPATH_USE_TF", "false")
# gcsfs's default class is an experimental one, which first asks a gRPC service about the bucket.
# The plain class is the one that our tests can check against an emulator.
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
# gcsfs would remember a folder's listing for ever, and never see what another host has written.
os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    if is_local(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if not os.fspath(path).startswith("gs://"):
        raise UserError(f"{path} is neither a local folder nor a gs:// bucket.")
    return epath.Path(path)


@contextlib.contextmanager
def writing(path: epath.Path | Path, editable: bool = False) -> Iterator[BinaryIO]:
    """A file to fill, which takes the place of `path` once the block has ended without an error.

    If it is `editable`, a person's later changes to it will be noticed.
    """
    if not is_local(path):
        yield (buffer := io.BytesIO())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())  # An object in a bucket appears whole or not at all.
        return
    if not is_on_disk(path):
        with explained(path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with explained(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with edits.recording(target) if editable else contextlib.nullcontext():
                os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def explained(path: epath.PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror or error}. Put that right and run the "
            "command again."
        ) from error


@contextlib.contextmanager
def locked(folder: epath.Path | Path, if_busy: str) -> Iterator[None]:
    """Makes a scratch folder, and keeps other processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(os.fspath(folder / ".lock"), timeout=0).acquire()
    except filelock.Timeout:
        raise Busy(if_busy) from None
    with held:
        yield


def write_text(path: epath.Path | Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def write_table(path: epath.Path | Path, content: bytes) -> None:
    """For a table whose name the user did not choose. One that was edited is moved aside."""
    if is_on_disk(path) and edits.is_edited(Path(path)):
        edits.set_aside(path)
    with writing(path, editable=True) as file:
        file.write(content)


def check_output(
    path: epath.PathLike,
    is_earlier_output: Callable[[Path], bool],
    force: bool = False,
    inputs: Sequence[epath.PathLike | None] = (),
) -> None:
    """Finds now what would fail after all the work, or would cost the user a file."""
    out = Path(os.path.abspath(os.path.expanduser(path)))
    if not is_on_disk(path):
        return
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file.")
    if out.exists():
        if any(given and os.path.exists(given) and out.samefile(given) for given in inputs):
            raise UserError(f"That would overwrite {out}, which is an input. Give another name.")
        if (
            not force
            and out.stat().st_size
            and (edits.is_edited(out) or not is_earlier_output(out))
        ):
            raise UserError(
                f"{out} exists, and is not this command's own earlier output, or was edited since. "
                "Give another name, or add --force to overwrite it."
            )
    above = next(parent for parent in out.parents if parent.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise UserError(f"Cannot write in {above}. Give another place.")


def is_on_disk(path: epath.PathLike) -> bool:
    """Not in a bucket, nor a stream such as /dev/stdout, which must not be replaced."""
    return is_local(path) and not (Path(path).is_char_device() or Path(path).is_fifo())
