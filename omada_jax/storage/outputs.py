"""Every output is written whole or not at all, and never over a user's own file. Loads no JAX."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from etils import epath

from omada_jax.errors import UserError

# If TensorFlow is installed, epath would load it to reach a bucket. It decides at its first path.
os.environ.setdefault("EPATH_USE_TF", "false")


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    if is_local(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if not os.fspath(path).startswith("gs://"):
        raise UserError(f"{path} is neither a local folder nor a gs:// bucket.")
    return epath.Path(path)


@contextlib.contextmanager
def writing(path: epath.Path | Path) -> Iterator[BinaryIO]:
    """A file to fill, which takes the place of `path` once the block has ended without an error."""
    if not is_local(path):
        yield (buffer := io.BytesIO())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())  # An object in a bucket appears whole or not at all.
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if _is_stream(Path(path)):
            with open(path, "wb") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror}. Put that right and run the command again."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: epath.Path | Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def check_output(
    path: epath.PathLike,
    is_earlier_output: Callable[[Path], bool],
    force: bool = False,
    inputs: Sequence[epath.PathLike | None] = (),
) -> None:
    """Finds now what would fail after all the work, or would cost the user a file."""
    out = Path(os.path.abspath(os.path.expanduser(path)))
    if not is_local(path) or _is_stream(out):
        return
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name a file.")
    if out.exists():
        if any(given and os.path.exists(given) and out.samefile(given) for given in inputs):
            raise UserError(f"That would overwrite {out}, which is an input. Give another name.")
        if not (force or not out.stat().st_size or is_earlier_output(out)):
            raise UserError(
                f"{out} exists, and is not this command's own earlier output, or was edited since. "
                "Give another name, or add --force to overwrite it."
            )
    above = next(parent for parent in out.parents if parent.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise UserError(f"Cannot write in {above}. Give another place.")


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must be written to and not replaced."""
    return path.is_char_device() or path.is_fifo()
