"""The files of a slim bundle. Each function gives what the manifest says of them."""

import logging
import shutil
from typing import Any

import numpy as np
from etils import epath

from omada_jax.bundle.description import describe_classifier
from omada_jax.bundle.refitting import refit
from omada_jax.bundle.slim_classifier import SlimClassifier
from omada_jax.bundle.stored_model import StoredModel
from omada_jax.classifier.base import BaseClassifier
from omada_jax.classifier.trained import Classifier
from omada_jax.errors import UserError
from omada_jax.runs.run import Run
from omada_jax.storage import bundles

_logger = logging.getLogger(__name__)


def write(classifier: Classifier, stage: epath.Path, int8: bool = False) -> dict[str, Any]:
    _logger.info("Exporting the classifier.")
    description = describe_classifier(classifier)
    _write_graph(classifier, stage / bundles.SLIM, int8)
    return _write_rest(classifier, stage, description, int8)


def write_int8(
    run: Run, classifier: Classifier, stage: epath.Path, source: epath.PathLike | None
) -> dict[str, Any]:
    try:
        dataset = run.dataset(source)
    except UserError as error:
        raise UserError(
            f"{error}\n--int8 fits the decision again on the run's images. If they have moved, "
            "name them with --data."
        ) from error
    _logger.info("Quantising the classifier, and running it on the run's images.")
    # The graph holds points for familiarity, which are themselves outputs of the quantised graph.
    classifier.reference, seen = None, classifier.seen
    _write_graph(classifier, stage / bundles.SLIM, int8=True)
    metrics = refit(run, dataset, classifier, stage / bundles.SLIM, seen)
    before, after = (metrics[key]["accuracy"] for key in ("test_float32", "test_scaled"))
    _logger.info("Test accuracy: %.2f%% in int8, and %.2f%% in float32.", 100 * after, 100 * before)
    return write(classifier, stage, int8=True) | {"metrics": metrics}


def copy(classifier: SlimClassifier, stage: epath.Path) -> dict[str, Any]:
    """The same graph, with the temperature and the decision that the classifier has now."""
    manifest = classifier.manifest
    for name in {bundles.SLIM, f"{bundles.SLIM}.data"} & set(manifest["files"]):
        shutil.copyfile(bundles.verified(classifier.folder, manifest, name), stage / name)
    description = manifest["classifier"] | {"temperature": float(classifier.temperature)}
    return _write_rest(classifier, stage, description, manifest["slim"]["int8"])


def _write_graph(classifier: Classifier, path: epath.Path, int8: bool) -> None:
    from omada_jax.bundle.onnx import models, quantising  # These need the export extra.

    if isinstance(classifier.model, StoredModel):
        raise UserError("A bundle of your own network cannot be made slim. Export its run instead.")
    models.write_slim(classifier, path, compact=not int8)
    if int8:
        quantising.quantise(path, len(classifier.class_names))


def _write_rest(
    classifier: BaseClassifier, stage: epath.Path, description: dict[str, Any], int8: bool
) -> dict[str, Any]:
    slim = {"int8": int8, "top_logit": classifier.weighs_top_logit}
    entries: dict[str, Any] = {"format_version": bundles.SLIM_VERSION, "slim": slim}
    if classifier.seen is not None:
        np.savez(stage / bundles.SEEN, seen=classifier.seen)
    if decision := classifier.decision:
        decision.save(stage / bundles.DECISION)
        entries["promises"] = [promise.text for promise in decision.promises]
    return entries | {"classifier": description}
