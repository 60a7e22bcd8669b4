"""Finding image files, and passing over what operating systems and editors leave behind."""

import contextlib
import functools
import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from omada_jax.data.limits import MAX_FOLDER_DEPTH
from omada_jax.errors import UserError

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Images that are not read, since only a person can choose their window, slice or development.
_OTHER_FORMATS = {
    (".dcm", ".dicom", ".ima"): (
        "DICOM files",
        "Convert them to 16-bit PNG, for instance with DCMTK's `dcmj2pnm +on2 IN OUT.png`.",
    ),
    (".nii", ".nii.gz", ".nrrd", ".mha"): ("volumes", "Save the slices as 16-bit PNG."),
    (".dng", ".cr2", ".cr3", ".nef", ".arw"): ("raw photos", "Export them as JPEG or PNG."),
    (".pdf", ".svg"): ("documents", "Export them as PNG."),
}
_LITTER = frozenset({"__macosx", "__pycache__", "@eadir", "desktop.ini", "thumbs.db"})
_OUTPUT_MARKS = ("config.json .lock", "config.json checkpoints", "comparison.json", "bundle.json")


def list_images(path: str | Path) -> list[Path]:
    """The image files at any depth under a folder, in a fixed order; or the one file given."""
    path = Path(path).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"{path} does not exist.\nGive an image file or a folder of them.")
    images = [Path(file) for file in walk(path) if is_image(file)]
    if not images:
        hint = other_formats(walk(path)) or f"Known kinds: {' '.join(_SUFFIXES)}"
        raise UserError(f"{path} holds no images.\n{hint}")
    return images


def list_each_once(paths: Iterable[str | Path]) -> list[Path]:
    """`list_images` of each in turn, without repeats."""
    return list(dict.fromkeys(image for path in paths for image in list_images(path)))


def other_formats(paths: Iterable[str]) -> str:
    """Names images among these in a format that is not read, and the remedy; or else is empty."""
    paths = list(paths)
    for suffixes, (kind, remedy) in _OTHER_FORMATS.items():
        if found := [path for path in paths if path.lower().endswith(suffixes)]:
            return f"{len(found):,} {kind}, such as {found[0]}, cannot be read. {remedy}"
    return ""


def is_image(path: str) -> bool:
    """Whether a file's name says that it is an image."""
    return path.lower().endswith(_SUFFIXES)


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden files, litter and this package's own output."""
    with os.scandir(folder) as found:
        kept = [e for e in found if _is_visible(e) and not (e.is_dir() and _is_output(e.path))]
    return sorted(kept, key=lambda entry: entry.name)


def _is_visible(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name.lower() not in _LITTER


def _is_output(folder: str, depth: int = 3) -> bool:
    """A run, a comparison or a bundle, or a folder of nothing else."""
    for marks in _OUTPUT_MARKS:
        if all(os.path.exists(os.path.join(folder, mark)) for mark in marks.split()):
            return True
    found = False
    with contextlib.suppress(OSError), os.scandir(folder) as inside:
        for entry in filter(_is_visible, inside):
            if is_image(entry.name) or (
                entry.is_dir() and not (depth and _is_output(entry.path, depth - 1))
            ):
                return False
            found |= entry.is_dir()
    return found


def walk(
    folder: str | Path, above: tuple[str, ...] = (), loops: list[str] | None = None
) -> Iterator[str]:
    """Every file under a folder. Links back up are not followed; `loops` gets those to the top."""
    real = os.path.realpath(folder)
    if any(Path(outer).is_relative_to(real) for outer in above):
        if loops is not None and Path(above[0]).is_relative_to(real):
            loops.append(os.fspath(folder))
        return
    if len(above) > MAX_FOLDER_DEPTH:
        raise UserError(
            f"{above[0]} has folders nested past the limit of {MAX_FOLDER_DEPTH} deep.\n"
            "Move the images up, and remove those folders."
        )
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, (*above, real), loops)
        else:
            yield entry.path


def place_of(path: str) -> str:
    """Equal for two spellings of one file's path, such as a relative and an absolute one."""
    folder, name = os.path.split(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    return unicodedata.normalize("NFC", os.path.normcase(os.path.join(_real_folder(folder), name)))


_real_folder = functools.lru_cache(4096)(os.path.realpath)


def state(paths: Sequence[str]) -> str:
    """A hash that changes when a file is added, removed, moved or rewritten."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            stamp = "missing"
        digest.update(os.fsencode(f"{os.path.abspath(path)}\0{stamp}\0"))
    return digest.hexdigest()
