"""Puts a bundle in its folder whole, and leaves other people's files alone.

The files are made in a hidden folder inside the target and then moved up, the manifest last.
Renaming a whole folder instead would fail on a mounted volume, a link or the working directory.
"""

import contextlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath

from omada_jax.errors import UserError
from omada_jax.storage import bundles, files

_logger = logging.getLogger(__name__)
_SCRATCH = ".export-in-progress"
_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"})


def check_target(out: epath.Path) -> None:
    """Refuses a place where an export would overwrite anything but an earlier export."""
    if not files.is_local(out):
        raise UserError(f"{out} is not on a disk. Export to a local folder, then copy that.")
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError(f"{out} is a file, and a bundle is a folder. Choose another name.")
    present = set(os.listdir(out)) - _LITTER
    if bundles.MANIFEST in present:
        listed = bundles.read_manifest(out)["files"]
        if own := sorted(present & bundles.CONTENTS - set(listed)):
            raise UserError(
                f"{out / own[0]} is not part of the bundle there, and would be lost. Move it, or "
                "choose another folder."
            )
        card = out / bundles.CARD
        if bundles.CARD in present and bundles.checksum(card) != listed[bundles.CARD]:
            raise UserError(
                f"{card} has been edited, and would be lost. Move it, or choose another folder."
            )
    elif present and _SCRATCH not in present:
        raise UserError(
            f"{out} is not empty and is not a bundle. Choose a new folder, such as "
            f"{out / 'bundle'}."
        )


@contextlib.contextmanager
def staging(out: epath.Path, manifest: dict[str, Any]) -> Iterator[epath.Path]:
    """Yields an empty folder. What it holds at the end becomes the bundle in `out`."""
    check_target(out)
    is_new, scratch = not out.exists(), out / _SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(os.fspath(scratch / "lock"), timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another export is writing {out}. Wait for it to end.") from None
    stage = scratch / "files"
    try:
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        yield stage
        _publish(stage, out, manifest)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        lock.release()
        # After a break in mid-move, the scratch folder tells the next export whose files these are.
        present = set(os.listdir(out))
        if bundles.MANIFEST in present or present <= _LITTER | {_SCRATCH}:
            shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not os.listdir(out):
            os.rmdir(out)


def _publish(stage: epath.Path, out: epath.Path, manifest: dict[str, Any]) -> None:
    names = sorted(os.listdir(stage))
    checksums = {name: bundles.checksum(stage / name) for name in names}
    files.write_json(stage / bundles.MANIFEST, manifest | {"files": checksums})
    # Making the files can take minutes, in which the folder may have changed.
    check_target(out)
    _set_aside_edits(out)
    for name in (bundles.MANIFEST, *bundles.CONTENTS):
        (out / name).unlink(missing_ok=True)
    for name in (*names, bundles.MANIFEST):
        os.replace(stage / name, out / name)


def _set_aside_edits(out: epath.Path) -> None:
    """A file that was saved over one of the bundle's, such as a quantised model, is the user's."""
    listed = bundles.read_manifest(out)["files"] if (out / bundles.MANIFEST).exists() else {}
    for name in sorted(bundles.CONTENTS & set(listed) & set(os.listdir(out))):
        if bundles.checksum(out / name) != listed[name]:
            places = (out / f"edited-{number}-{name}" for number in itertools.count(1))
            os.replace(out / name, kept := next(place for place in places if not place.exists()))
            _logger.warning("%s had been changed, and is kept as %s.", name, kept.name)
