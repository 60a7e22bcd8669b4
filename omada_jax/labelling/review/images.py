"""Where the images of a table's rows are."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from omada_jax.data.images.conforming import conform
from omada_jax.data.images.depth import Depth
from omada_jax.data.images.preprocessing import Preprocessing
from omada_jax.data.sources import readers
from omada_jax.data.tables import image_table
from omada_jax.errors import UserError
from omada_jax.labelling.page.pictures import shown, shown_file
from omada_jax.labelling.photos import depth_among
from omada_jax.labelling.review.kinds import Audit, Kind
from omada_jax.settings import DataSettings
from omada_jax.storage.csv_text import unguarded

# Those of a run's keys that say how its source is read.
_READING_KEYS = (
    "path_column label_column group_column soft_labels image_dir sheet keep_labels group_folders "
    "tfds_dir cache_dir"
)


class Images(NamedTuple):
    """A path or an array for each row, and the classes, if the source has them."""

    rows: list[str | np.ndarray]
    depth: Depth
    classes: tuple[str, ...] = ()

    def picture(self, row: int, side: int) -> bytes:
        if isinstance(image := self.rows[row], str):
            return shown_file(image, side, self.depth)
        height, width, channels = image.shape
        to = Preprocessing(height, width, 1 if channels < 3 else 3, depth=self.depth)
        pixels = conform(image[None], to, "")[0]
        return shown(Image.fromarray(pixels[..., 0] if to.channels == 1 else pixels), side)


def images_of(kind: Kind, data: str) -> Images:
    """`data` is the source of an audit's run, or the folder of any other table's files."""
    if isinstance(kind, Audit):
        return _of_source(kind, data)
    try:
        paths = image_table.files_in(kind.sheet, kind.column, data and os.path.abspath(data))
    except UserError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{cause}\nName the folder of the photos with --data.") from None
    return Images(list(paths), depth_among(paths))


def _of_source(kind: Audit, data: str) -> Images:
    """An audit names images as its run's source does, and not by their paths."""
    keys, depth = {"source": data}, None
    if (record := Path(kind.sheet.path).with_name("config.json")).exists():
        stored = json.loads(record.read_bytes())
        keys = {k: v for k, v in stored["config"]["data"].items() if k in _READING_KEYS.split()}
        keys["source"] = data or stored["dataset"]["source"]
        depth = Preprocessing.from_dict(stored["dataset"]["preprocessing"]).depth
    remedy = "Name the source of the run's images with --data."
    if not keys["source"]:
        raise UserError(f"Nothing says where the images of {kind.sheet.path} are.\n{remedy}")
    try:
        source = readers.read(DataSettings(**keys))  # type: ignore[arg-type]
    except UserError as error:
        raise UserError(f"{str(error).partition(chr(10))[0]}\n{remedy}") from None
    named: dict[str, str | np.ndarray] = {}
    for split, part in source.parts.items():
        named |= zip(source.names(split), part.images, strict=True)
    names = [n if n in named else unguarded(n) for n in kind.sheet.column(kind.column)]
    if named.keys().isdisjoint(names):
        raise UserError(f"{source.name} has none of the images of {kind.sheet.path}.\n{remedy}")
    rows = [named.get(name, "") for name in names]
    files = [row for row in rows if isinstance(row, str)]
    return Images(rows, depth or depth_among(files), source.class_names)
