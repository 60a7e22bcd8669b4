"""A run's temperature and decision, fitted again on the predictions of its quantised graph."""

import dataclasses
from typing import Any

import numpy as np
from etils import epath

from omada_jax.classifier.trained import Classifier
from omada_jax.data import Dataset
from omada_jax.data.images.lazy import pixel_hash
from omada_jax.data.quality.copies import Copies
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.methods import fits_head
from omada_jax.runs import corrected_images
from omada_jax.runs.decisions import Decider
from omada_jax.runs.objects import Objects
from omada_jax.runs.run import Run
from omada_jax.runtime.monitor import progress_bar
from omada_jax.serving.onnx_model import Outputs, open_session, run_sessions


class _Quantised:
    """Each image goes through the graph once."""

    def __init__(self, graph: epath.Path):
        self._sessions = [open_session(graph)]
        self._known: dict[int, Outputs] = {}

    def logits(self, images: Any) -> np.ndarray:
        return np.concatenate([own.logits for own in self._outputs(images)], axis=1)

    def features(self, images: Any) -> np.ndarray:
        return np.concatenate([np.asarray(own.features) for own in self._outputs(images)])

    def _outputs(self, images: Any) -> list[Outputs]:
        found = []
        with progress_bar("int8", len(images), unit="image") as bar:
            for row in range(len(images)):
                if (key := pixel_hash(image := images[row])) not in self._known:
                    self._known[key] = run_sessions(self._sessions, image[None], 1)
                found.append(self._known[key])
                bar.update()
        return found


def refit(
    run: Run, dataset: Dataset, classifier: Classifier, graph: epath.Path, seen: np.ndarray | None
) -> dict[str, Any]:
    """Gives both to the classifier, with a new reference. Returns the metrics for its card."""
    settings, quantised = run.kept_settings, _Quantised(graph)
    cache_dir, bins = settings.data.cache_dir, settings.evaluation.bins
    cautious = Objects.of(run.plan(dataset)).cautious(dataset)
    copies = Copies.of(dataset, cache_dir)

    logits = quantised.logits(dataset.validation.images)
    if fits_head(settings):
        # These images trained the kernel head, so its answers for them are too good. Each keeps
        # its prediction from a head that left it out, moved by as much as quantising moves it.
        classifier.share_features()
        splits = (dataset.train.images, dataset.validation.images)
        logits = np.concatenate([quantised.logits(x) for x in splits], axis=1)
        exact = np.concatenate([classifier.logits(x) for x in splits], axis=1)
        rows = HeldOut.calibrating(logits, cautious, copies).unchosen  # The run stored only these.
        logits[:, rows] += run.predictions("validation").logits[:, : len(rows)] - exact[:, rows]
    held_out = HeldOut.calibrating(logits, cautious, copies)
    held_out = corrected_images.as_labelled(held_out, dataset, quantised.logits, cache_dir)

    describe = quantised.features if classifier.has_backbone else classifier.describe
    decider = Decider(settings, classifier.model, cautious, describe, copies, dataset)
    decision, reference = decider.fit(held_out)
    reference = reference if seen is None else dataclasses.replace(reference, seen=seen)
    classifier.decision, classifier.reference = decision, reference
    if not held_out.keeps_its_scale:
        classifier.temperature = fit_temperature(held_out.every_row).temperature

    split = dataset.test
    test = Predictions(quantised.logits(split.images), split.labels, soft_labels=split.soft_labels)
    return decider.metrics(decision, reference, test, None) | {
        "test": measure(test, bins),
        "test_scaled": measure(test, bins, classifier.temperature),
        "test_float32": run.metrics["test_scaled"],
    }
