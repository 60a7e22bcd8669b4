"""The backbone's features of single files, in the cache that `omada train` reads too."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from omada_jax.classifier.features import Extractor
from omada_jax.classifier.model import Inputs
from omada_jax.classifier.patches import standardising
from omada_jax.data.config import resolve
from omada_jax.data.images.decoding import Files
from omada_jax.data.images.depth import Depth
from omada_jax.labelling.choosing import Points
from omada_jax.runs.representations import backbone
from omada_jax.settings import Settings

_READ_AT_ONCE, _COMPUTED_AT_ONCE = 256, 16
_ROWS_FOR_STATISTICS = 1024


class FeatureStore:
    """`known` has the features by path, and `unreadable` the reason why a file has none."""

    def __init__(self, settings: Settings, depth: Depth):
        own, self._cache_dir = backbone.read(settings.model.backbone), settings.data.cache_dir
        framing = backbone.framing(resolve(settings.data), own, fast=settings.effort == "fast")
        self._view = dataclasses.replace(framing(0), depth=depth)
        inputs = Inputs(list(self._view.shape), 0, own.expects.mean, own.expects.std)
        self._extractor = Extractor(own, inputs, self._cache_dir)
        self._sizes = list(own.network.feature_sizes)
        self.known: dict[str, np.ndarray] = {}
        self.unreadable: dict[str, str] = {}
        self._points: Points | None = None

    def lacks(self, path: str) -> bool:
        return path not in self.known and path not in self.unreadable

    def add(self, paths: Sequence[str]) -> Iterator[int]:
        """Yields how many more are done, every few seconds, so that the caller can stop."""
        for start in range(0, len(paths), _READ_AT_ONCE):
            files = Files(paths[start : start + _READ_AT_ONCE], self._cache_dir)
            images = files.stream(self._view)
            self.unreadable |= {files.paths[row]: why for row, why in files.unreadable.items()}
            features = np.empty((len(images), sum(self._sizes)), np.float32)
            new = set(self._extractor.lacking(images, features).tolist()) - files.unreadable.keys()
            cached = set(range(len(images))) - new - files.unreadable.keys()
            self.known |= {files.paths[row]: features[row] for row in sorted(cached)}
            yield len(images) - len(new)
            rows = np.array(sorted(new))
            for first in range(0, len(rows), _COMPUTED_AT_ONCE):
                some = rows[first : first + _COMPUTED_AT_ONCE]
                features[some] = self._extractor.remembered(images.select(some))
                self.known |= {files.paths[row]: features[row] for row in some}
                yield len(some)

    def points(self) -> Points:
        """Of all that are known so far."""
        known = self.known.copy()  # Another thread may be adding to it.
        if self._points is None or len(self._points.row_of) != len(known):
            self._points = points_of(dict(sorted(known.items())), self._sizes)
        return self._points


def points_of(known: dict[str, np.ndarray], sizes: list[int]) -> Points:
    """As the kernel head sees features: standardised, and each group of them at unit length."""
    if not known:
        return Points({}, [])
    features = np.stack(list(known.values()))
    standard = standardising(features[:: -(-len(known) // _ROWS_FOR_STATISTICS)], sizes)
    features -= standard["mean"]
    features /= standard["scale"]
    groups = [own.copy() for own in np.split(features, np.cumsum(sizes)[:-1], axis=1)]
    for own in groups:
        own /= np.sqrt(np.einsum("ij,ij->i", own, own)[:, None] + np.float32(1e-12))
    return Points({path: row for row, path in enumerate(known)}, groups)
