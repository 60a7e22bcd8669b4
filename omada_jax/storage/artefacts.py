"""Generators, teachers and OMADA sets: made once, and found again by a hash of what made them.

An artefact is a folder with `arrays.npz` and `manifest.json`. The manifest is written last, so a
folder without one is unfinished. A run holds its own copy and can be moved by itself. In a
comparison it holds only the manifest, whose `stored_in` leads to the one copy beside it.
"""

import contextlib
import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from omada_jax.errors import UserError
from omada_jax.runtime import devices
from omada_jax.storage import files

FORMAT_VERSION = 1
_logger = logging.getLogger(__name__)


class Artefact(NamedTuple):
    arrays: dict[str, np.ndarray]
    details: dict[str, Any]


def digest(recipe: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()


def name_for(kind: str, recipe: dict[str, Any]) -> str:
    """`recipe` must hold everything that the artefact's content depends on."""
    return f"{kind}-{digest(recipe)[:16]}"


def folder_of(workdir: epath.Path, name: str) -> epath.Path:
    return workdir / "artefacts" / name


def neighbours(workdir: epath.Path) -> list[epath.Path]:
    with contextlib.suppress(OSError):
        return sorted(path for path in workdir.parent.iterdir() if path != workdir)
    return []


def copies(workdir: epath.Path, name: str) -> Iterator[epath.Path]:
    """Finished copies: this run's own, then those of the runs in the folders beside it."""
    for run in (workdir, *neighbours(workdir)):
        with contextlib.suppress(OSError):
            if (folder_of(run, name) / "manifest.json").exists():
                yield folder_of(run, name)


def read(folder: epath.Path) -> Artefact:
    folder, manifest = _stored(folder)
    try:
        return Artefact(files.read_arrays(folder / "arrays.npz"), manifest["details"])
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{folder} is damaged ({error}).") from error


def is_whole(folder: epath.Path) -> bool:
    """Finds one that is missing or cut short, without reading its gigabytes."""
    try:
        with (_stored(folder)[0] / "arrays.npz").open("rb") as file:
            return zipfile.is_zipfile(file)
    except files.UNREADABLE:
        return False


def refer(folder: epath.Path, to: epath.Path) -> None:
    """Lets `folder` stand for the artefact `to`, which is in a workdir beside its own."""
    stored, manifest = _stored(to)
    if stored.parts[-3:] != folder.parts[-3:]:
        place = {"stored_in": "/".join(stored.parts[-3:])}
        files.write_json(folder / "manifest.json", manifest | place)


def _stored(folder: epath.Path) -> tuple[epath.Path, dict[str, Any]]:
    """The folder that holds the arrays, and its manifest."""
    manifest = files.read_json(folder / "manifest.json")
    files.check_format(manifest.get("format_version"), FORMAT_VERSION, folder)
    if "stored_in" not in manifest:
        return folder, manifest
    run = folder.parent.parent
    # The run may have been reached through a symbolic link.
    beside = epath.Path(os.path.realpath(run)).parent if files.is_local(run) else run.parent
    stored = beside / manifest["stored_in"]
    if not (stored / "manifest.json").exists():
        raise UserError(
            f"{run} is part of a comparison, which stores its {folder.name.partition('-')[0]} once "
            f"for all runs, in {stored.parent.parent.name}. That folder is not beside the run. "
            "Copy it there too, or use the run in the comparison's own folder."
        )
    return stored, files.read_json(stored / "manifest.json")


def obtain(
    workdir: epath.Path,
    kind: str,
    recipe: dict[str, Any],
    make: Callable[[], Artefact],
    places: Iterable[epath.Path] | None = None,
) -> Artefact:
    """Reads the artefact that `recipe` describes from the first of `places`, or makes it."""
    name = name_for(kind, recipe)
    own = folder_of(workdir, name)
    source, artefact = _find(copies(workdir, name) if places is None else places)
    # Making one takes every host, so all make it if any lacks it.
    (missing,) = devices.any_host(artefact is None)
    if missing or source is None or artefact is None:
        artefact = make()
    elif source.parent == own.parent:
        return artefact
    else:
        _logger.info("Reusing %s.", source)
    if devices.is_main_host():
        files.write_arrays(own / "arrays.npz", artefact.arrays)
        manifest = {"format_version": FORMAT_VERSION, "recipe": recipe, "details": artefact.details}
        files.write_json(own / "manifest.json", manifest)
    return artefact


def _find(places: Iterable[epath.Path]) -> tuple[epath.Path | None, Artefact | None]:
    for folder in places:
        try:
            return folder, read(folder)
        except (UserError, OSError) as error:
            _logger.warning("%s It will not be used.", error)
    return None, None
