"""Making a bundle from a run, or from a classifier in memory."""

import dataclasses
import importlib.metadata
import importlib.util
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.export
import numpy as np
from etils import epath

from omada_jax.bundle import folder, slim_writing, stablehlo, standalone
from omada_jax.bundle.card import model_card
from omada_jax.bundle.description import OWN, describe_classifier
from omada_jax.bundle.reading import Bundle, is_bundle
from omada_jax.bundle.slim_classifier import SlimClassifier
from omada_jax.classifier.base import BaseClassifier
from omada_jax.classifier.trained import Classifier
from omada_jax.decision import stored
from omada_jax.errors import UserError
from omada_jax.methods import fits_head
from omada_jax.omada.attack.own_autoencoder import OwnGenerator
from omada_jax.omada.generator.trained import Generator
from omada_jax.runs import workdir
from omada_jax.runs.run import Run
from omada_jax.storage import bundles, files, outputs

_EXTRA = ("onnx", "onnxruntime")
_METRICS = ("test", "test_scaled", "test_without_copies", "decision", "verdict")
_TOLERANCE = 0.02  # Wide enough for a network that computes in bfloat16.
_logger = logging.getLogger(__name__)


def export(
    source: Run | Bundle | BaseClassifier | epath.PathLike,
    out: epath.PathLike,
    *,
    classifier: bool = True,
    generator: bool = False,
    omada_set: bool = False,
    slim: bool = False,
    int8: bool = False,
    data: epath.PathLike | None = None,
) -> epath.Path:
    """Writes a bundle with the chosen parts, and returns its folder.

    `source` is a run, a bundle, the folder of either, or a classifier, such as one that was
    calibrated anew. `out` is a new or empty folder, or an earlier bundle, which is replaced. A
    `slim` bundle has one ONNX graph and no other weights. With `int8` that graph is quantised, and
    the decision is fitted again on the run's images, which are at `data` if they have moved.
    """
    if (slim or int8) and (generator or omada_set or not classifier):
        raise UserError("A slim bundle holds the classifier alone. Export the other parts apart.")
    if data and not int8:
        raise UserError("Only --int8 reads the run's images. Leave out --data.")
    if not (classifier or generator or omada_set):
        raise UserError("There is nothing to export. Choose the generator or the OMADA set.")
    check_export(target := files.absolute(out), has_network=classifier or generator)

    manifest: dict[str, Any] = {"format": bundles.FORMAT, "format_version": bundles.FORMAT_VERSION}
    if not isinstance(source, BaseClassifier | Run | Bundle):
        source = Bundle(source) if is_bundle(source) else Run(source)
    if int8 and not isinstance(source, Run):
        raise UserError("--int8 fits the decision again on a run's images. Export from its run.")
    trained: BaseClassifier | None
    autoencoder = samples = None
    if isinstance(source, BaseClassifier):
        if generator or omada_set:
            raise UserError(
                "A classifier has no generator or OMADA set. Export those from its run."
            )
        trained = source
    else:
        # All parts are read first, so that a missing one stops the export before the slow work.
        autoencoder = source.generator() if generator else None
        if isinstance(autoencoder, OwnGenerator):
            raise UserError(
                "This run's generator is your own code (generator.own), which a bundle cannot "
                "hold. Leave out --generator; --omada-set exports the images that it made."
            )
        samples = source.omada_set() if omada_set else None
        if samples is not None and samples.images.shape[1:] != source.preprocessing.shape:
            raise UserError("This run's OMADA set holds features and no images to export.")
        if isinstance(source, Bundle):
            kept = {"classifier": classifier, "generator": generator, "omada_set": omada_set}
            _refuse_loss(source, target, kept, slim)
            trained = source.classifier(decides=True) if classifier else None
            manifest |= {k: v for k, v in source.manifest.items() if k in ("training", "metrics")}
        else:
            trained = source.deciding_classifier() if classifier else None
            manifest["training"] = _training(source)
            if trained:
                manifest["metrics"] = {k: v for k, v in source.metrics.items() if k in _METRICS}
    manifest |= {
        "versions": {name: importlib.metadata.version(name) for name in ("omada-jax", "jax")},
        "class_names": list(source.class_names),
        "preprocessing": source.preprocessing.to_dict(),
    }

    with outputs.explained(target), folder.staging(target, manifest) as stage:
        if isinstance(trained, SlimClassifier):
            manifest |= slim_writing.copy(trained, stage)
        elif isinstance(trained, Classifier) and isinstance(source, Run) and int8:
            manifest |= slim_writing.write_int8(source, trained, stage, data)
        elif isinstance(trained, Classifier) and slim:
            manifest |= slim_writing.write(trained, stage)
        elif isinstance(trained, Classifier):
            manifest["classifier"] = _write_classifier(trained, stage)
            manifest |= _write_decision(trained, stage)
        if (stage / bundles.ONNX).exists() or (stage / bundles.SLIM).exists():
            (stage / bundles.SCRIPT).write_bytes(standalone.script().encode())
        if autoencoder:
            manifest["generator"] = _write_generator(autoencoder, stage)
        if samples is not None:
            _write_arrays(stage / bundles.OMADA_SET, vars(samples))
            manifest["omada_set"] = {"size": len(samples)}
        (stage / bundles.CARD).write_bytes(model_card(manifest).encode())
    return target


def check_export(target: epath.Path, has_network: bool = True) -> None:
    missing = [name for name in _EXTRA if importlib.util.find_spec(name) is None]
    if has_network and missing:
        raise UserError(
            "Exporting a network needs the packages of omada-jax's `export` extra. Run:\n"
            f"  pip install {' '.join(missing)}"
        )
    folder.check_target(target)


def _refuse_loss(bundle: Bundle, target: epath.Path, kept: Mapping[str, bool], slim: bool) -> None:
    """A bundle that is exported onto itself may be the only copy of its parts."""
    lost = [part for part, stays in kept.items() if part in bundle.manifest and not stays]
    lost += ["weights"] * (slim and "slim" not in bundle.manifest)
    if lost and os.path.realpath(bundle.path) == os.path.realpath(target):
        raise UserError(
            f"Exporting {target} onto itself would lose its {lost[0]}. Give --out another folder."
        )


def _training(run: Run) -> dict[str, Any]:
    # Not the whole config, whose paths are nobody else's business.
    dataset = workdir.read_record(run.workdir)["dataset"]
    settings = run.kept_settings
    epochs = {} if fits_head(settings) else {"epochs": settings.train.epochs}
    return {
        "method": settings.method,
        "data": dataset["name"],
        "images": dataset["counts"],
        **epochs,
        "seed": run.config.seed,
    }


def _write_classifier(classifier: Classifier, stage: epath.Path) -> dict[str, Any]:
    from omada_jax.bundle.onnx import models, tracing

    _logger.info("Exporting the classifier.")
    description = describe_classifier(classifier)
    _write_arrays(stage / bundles.WEIGHTS, files.flatten(classifier.weights))
    if is_own := description["network"] == OWN:
        images = models.probe_images(classifier.preprocessing.shape)
        program = _checked_program(classifier, images)
    else:
        program = stablehlo.classifier_program(classifier)
    (stage / bundles.PROGRAM).write_bytes(program)
    try:
        models.write_classifier(classifier, stage / bundles.ONNX)
    except Exception as error:
        # A user's network can fail in the tracer or in the runtime in any number of ways.
        is_missing = isinstance(error, tracing.MissingRule)
        if isinstance(error, OSError) or not (is_own or is_missing):
            raise
        for partial in stage.glob(f"{bundles.ONNX}*"):
            partial.unlink()
        _logger.warning("%s The bundle is written without %s.", error, bundles.ONNX)
        description["without_onnx"] = str(error) if is_missing else "Its graph failed a check."
    return description


def _write_decision(classifier: Classifier, stage: epath.Path) -> dict[str, Any]:
    from omada_jax.bundle.onnx import models

    if classifier.decision is None:
        return {}
    stored.write(stage, classifier.decision, classifier.reference)
    if classifier.reference:
        models.write_familiarity(classifier, stage / bundles.FAMILIARITY)
    return {"promises": [promise.text for promise in classifier.decision.promises]}


def _checked_program(classifier: Classifier, images: np.ndarray) -> bytes:
    """It is all that the bundle will have of a user's network, so it is run once."""
    try:
        program = stablehlo.classifier_program(classifier)
        call = jax.export.deserialize(bytearray(program)).call
        _, found = call(files.flatten(classifier.weights), images)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"JAX cannot store this network as a program: {cause}") from error
    expected = classifier.logits(images)
    if not np.allclose(found, expected, atol=_TOLERANCE * (1 + np.abs(expected).max())):
        raise UserError(
            "This network's answer for an image depends on the rest of the batch, so it cannot "
            "be exported. With `train` false, it must treat each image alone."
        )
    return program


def _write_generator(generator: Generator, stage: epath.Path) -> dict[str, Any]:
    from omada_jax.bundle.onnx import models

    _logger.info("Exporting the generator.")
    _write_arrays(stage / bundles.GENERATOR, files.flatten(generator.variables))
    models.write_generator(generator, stage)
    for name, program in stablehlo.generator_programs(generator).items():
        (stage / f"{name}.stablehlo").write_bytes(program)
    return dataclasses.asdict(generator.architecture)


def _write_arrays(path: epath.Path, arrays: Mapping[str, Any]) -> None:
    # Straight to the disk: the stage is already all or nothing, and weights can be gigabytes.
    np.savez(path, **arrays)
