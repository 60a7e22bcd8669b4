"""What `omada suggest` worked out about a folder last time, in one piece in the cache.

With it, the next call loads neither JAX nor the backbone, and reads one file in place of two for
each photo.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from omada_jax.data import cache
from omada_jax.data.sources import image_files
from omada_jax.errors import UserError
from omada_jax.labelling.choosing import Points
from omada_jax.storage import outputs


class Asked(NamedTuple):
    """All that choosing needs of a config, once there are features."""

    seed: int
    target: float
    risk: float


class Snapshot:
    """`keys` are those that were set in the config. `asked` is None if they are new here."""

    def __init__(self, folder: Path, keys: Mapping[str, str]):
        name = cache.key(str(folder.expanduser().resolve()), sorted(keys.items()))
        own = cache.directory(keys.get("data.cache_dir", "")) / "features" / name
        self._array, self._file = own / "points.npy", own / "facts.json"
        self._facts: dict[str, Any] = {}
        self.asked: Asked | None = None
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            self._facts = json.loads(self._file.read_bytes())
            self.asked = Asked(*self._facts["asked"])

    def read(self, paths: Sequence[str]) -> tuple[Points, dict[str, str]] | None:
        """The points and the unreadable files, if they are of these files as they are now."""
        if self._facts.get("state") != image_files.state(paths):
            return None
        if (array := cache.read(self._array)) is None:
            return None
        unreadable = self._facts["unreadable"]
        row_of = {path: row for row, path in enumerate(p for p in paths if p not in unreadable)}
        return Points(row_of, np.split(np.asarray(array), self._facts["ends"], axis=1)), unreadable

    def write(
        self, asked: Asked, paths: Sequence[str], points: Points, unreadable: Mapping[str, str]
    ) -> None:
        """`paths` are sorted, as the points' rows are."""
        ends = np.cumsum([own.shape[1] for own in points.groups])[:-1].tolist()
        facts = {"asked": asked, "ends": ends, "unreadable": unreadable}
        with contextlib.suppress(OSError, UserError):  # The next call is only slower then.
            self._file.unlink(missing_ok=True)
            if cache.store(self._array, np.hstack(points.groups)):
                outputs.write_text(
                    self._file, json.dumps(facts | {"state": image_files.state(paths)})
                )
