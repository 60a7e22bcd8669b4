"""The maps of `omada explain`, against the masks that mark each magnetic tile's defect."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from experiments.decisions.heads import means
from omada_jax.classifier.attribution import Attribution
from omada_jax.data import read_image
from omada_jax.evaluation.ranking import auroc
from omada_jax.runs.run import Run

# A peak counts as on the defect within this many pixels, which is one patch.
_SLACK = 14


def measure(run: Run, source: Path) -> dict[str, Any]:
    """On the test photos whose defect the model names. A mask lies beside its photo, as a PNG."""
    classifier = run.classifier()
    classifier.share_features()
    files = [file for file in sorted(source.glob("test/*/*.jpg")) if file.parent.name != "free"]
    answers, attribution, found = (
        classifier.predict(files).argmax(axis=1),
        Attribution(classifier),
        [],
    )
    for file, answer in zip(files, answers.tolist(), strict=True):
        mask = (
            read_image(file.resolve().with_suffix(".png"), classifier.preprocessing)[..., 0] > 127
        )
        if classifier.class_names[answer] != file.parent.name or not mask.any():
            continue
        coarse = attribution(read_image(file, classifier.preprocessing), answer)
        picture = Image.fromarray(coarse.astype(np.float32))
        strength = np.asarray(picture.resize(mask.shape[::-1], Image.Resampling.BICUBIC))
        near = ndimage.distance_transform_edt(~mask) <= _SLACK
        figures = {
            "peak on the defect": near.flat[strength.argmax()],
            "a random point": near.mean(),
            "the centre": near[len(near) // 2, near.shape[1] // 2],
            "AUROC of the pixels": auroc(strength[mask], strength[~mask]),
        }
        found.append({"all": figures, file.parent.name: figures})
    return {"photos": len(found), "of": len(files)} | means(found)
