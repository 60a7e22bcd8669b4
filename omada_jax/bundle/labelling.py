"""Labels for image files, as CSV text."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from omada_jax.classifier.trained import Classifier
from omada_jax.data import read_image
from omada_jax.data.pictures import UnreadableImage
from omada_jax.reports.tables import csv_text

# Only this many images are in memory at a time.
_FILES_AT_ONCE = 512
# A large photograph takes a hundred megabytes while it is decoded.
_READERS = 4


@dataclasses.dataclass
class Labels:
    """`unreadable` gives the reason for each file that has no row."""

    csv: str = ""
    rows: int = 0
    abstained: int = 0
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)


def label_files(classifier: Classifier, paths: Sequence[Path], abstain_below: float = 0) -> Labels:
    """One row for each readable file. Below the threshold, its label is empty."""
    names, labels = classifier.class_names, Labels()

    def read(path: Path) -> np.ndarray | str:
        try:
            return read_image(path, classifier.preprocessing)
        except UnreadableImage as error:
            return error.reason

    # The prefix keeps a class called "label" or "file" apart from those columns.
    parts = [csv_text([("file", "label", "confidence", *(f"prob_{name}" for name in names))])]
    bar = tqdm(desc="Predicting", total=len(paths), unit="file", leave=False, delay=1, disable=None)
    with bar, ThreadPoolExecutor(_READERS) as pool:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            chunk = paths[start : start + _FILES_AT_ONCE]
            results = list(zip(chunk, pool.map(read, chunk), strict=True))
            labels.unreadable |= {path: why for path, why in results if isinstance(why, str)}
            good = [(path, image) for path, image in results if not isinstance(image, str)]
            predicted = list(classifier.predict(np.stack([i for _, i in good]))) if good else []
            for (path, _), row in zip(good, predicted, strict=True):
                # The threshold meets the figure as it is written, so the file agrees with itself.
                figures = [float(f"{probability:.7g}") for probability in row]
                abstains = max(figures) < abstain_below
                label = None if abstains else names[row.argmax()]
                parts.append(csv_text([(path, label, max(figures), *figures)]))
                labels.rows += 1
                labels.abstained += abstains
            bar.update(len(chunk))
    labels.csv = "".join(parts)
    return labels
