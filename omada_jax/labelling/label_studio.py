"""Photos and suggestions as tasks that Label Studio imports. Its exports are read as any table."""

import json
import os
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.errors import UserError
from omada_jax.storage import edits, outputs


class Task(NamedTuple):
    path: str
    suggested: str
    origin: LabelOrigin


def is_asked_for(out: Path) -> bool:
    return out.suffix.lower() == ".json"


def check(out: Path, classes: Sequence[str], force: bool, inputs: Sequence[Path]) -> None:
    if not classes:
        raise UserError("Label Studio needs the names of the classes.\nGive them with --classes.")
    for path in (out, out.with_suffix(".xml")):
        outputs.check_output(path, edits.is_as_written, force, inputs)


def write(out: Path, tasks: Sequence[Task], classes: Sequence[str]) -> str:
    """Also writes the labelling interface beside it. Returns what to do with the two."""
    paths = [os.path.abspath(task.path) for task in tasks]
    folder = Path(os.path.commonpath([os.path.dirname(path) for path in paths] or [os.getcwd()]))
    records = [_record(t, Path(p), folder.parent) for t, p in zip(tasks, paths, strict=True)]
    with outputs.writing(out, editable=True) as file:
        file.write(json.dumps(records, indent=1).encode())
    with outputs.writing(interface := out.with_suffix(".xml"), editable=True) as file:
        file.write(_interface(classes))
    return (
        "To label them in Label Studio:\n"
        "  1. Start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and\n"
        f"     LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={folder.parent}\n"
        f"  2. Make a project, with the content of {interface} as its labelling interface.\n"
        f"  3. Add a source storage of the type Local files for {folder}. Do not sync it.\n"
        f"  4. Import {out}, label the tasks, and export them as JSON."
    )


def _record(task: Task, path: Path, root: Path) -> dict[str, Any]:
    """Label Studio keeps every field of `data` in its export, so `file` and `origin` come back."""
    address = urllib.parse.quote(os.fsencode(path.relative_to(root).as_posix()))
    data = {
        "image": f"/data/local-files/?d={address}",
        "file": str(path),
        "origin": task.origin.word,
    }
    if not task.suggested:
        return {"data": data}
    result = {"from_name": "label", "to_name": "image", "type": "choices"}
    chosen = result | {"value": {"choices": [task.suggested]}}
    return {"data": data, "predictions": [{"model_version": "omada-jax", "result": [chosen]}]}


def _interface(classes: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image", choice="single")
    for name in classes:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode() + b"\n"
