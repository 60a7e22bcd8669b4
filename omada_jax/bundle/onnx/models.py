"""The classifier and the generator as ONNX files. Each is run once, against JAX."""

import functools
import json
import logging
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from etils import epath

from omada_jax.bundle.onnx.graph import Graph, Port
from omada_jax.bundle.onnx.tracing import MissingRule, trace
from omada_jax.bundle.portable import jax_option
from omada_jax.bundle.stored_model import StoredModel
from omada_jax.classifier.descriptors import describe, embedding
from omada_jax.classifier.model import Model
from omada_jax.classifier.trained import Classifier
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions
from omada_jax.omada.generator.trained import Generator
from omada_jax.storage import bundles

_PROBE_ROWS = 3
_PROBABILITY_TOLERANCE = 1e-4
# Relative to the largest output. Rounding stays far below this, and a wrong graph far above.
_RAW_TOLERANCE = 1e-3
_FAMILIARITY = Port("familiarity", np.float32, ("batch",))
_logger = logging.getLogger(__name__)


# What JAX compiles here runs on a few rows, so compiling is nearly all of its time.
@jax_option("jax_disable_most_optimizations", True)
def write_classifier(classifier: Classifier, path: epath.Path) -> None:
    model = classifier.model
    if isinstance(model, StoredModel):
        _copy_with_temperature(model.bundle, float(classifier.temperature), path)
    else:
        _save_graph(classifier, path)

    images = probe_images(classifier.preprocessing.shape)
    expected = _logits_in_jax(classifier, images)
    found_probabilities, found_logits = _run(path, images)
    _require_close(path, found_logits, expected)
    gap = np.abs(found_probabilities - Predictions(expected).pooled(classifier.temperature)).max()
    if gap > _PROBABILITY_TOLERANCE:
        _logger.warning("Rounding moves the probabilities of %s by up to %.1g.", path.name, gap)


def _save_graph(classifier: Classifier, path: epath.Path) -> None:
    model, classes, graph = classifier.model, len(classifier.class_names), _graph_of(classifier)
    logits = _add_logits(graph, classifier)
    # Pooling in logarithms keeps the small probabilities that a high temperature brings back.
    pooled = graph.add(
        "ReduceLogSumExp", graph.add("LogSoftmax", logits, axis=-1), axes=[0], keepdims=0
    )
    scaled = graph.add("Div", pooled, np.array(classifier.temperature, np.float32))
    graph.output(
        Port("probabilities", np.float32, ("batch", classes)), graph.add("Softmax", scaled)
    )
    graph.output(Port("logits", np.float32, (model.count_members(), "batch", classes)), logits)
    metadata = {
        "class_names": classifier.class_names,
        "preprocessing": classifier.preprocessing.to_dict(),
        "temperature": float(classifier.temperature),
    }
    graph.save(path, {key: json.dumps(value) for key, value in metadata.items()})


@jax_option("jax_disable_most_optimizations", True)
def write_familiarity(classifier: Classifier, path: epath.Path) -> None:
    graph = _graph_of(classifier)
    graph.output(_FAMILIARITY, _add_familiarity(graph, classifier))
    graph.save(path, {})
    images = probe_images(classifier.preprocessing.shape)
    _require_close(path, _run(path, images)[0], _familiarity_in_jax(classifier, images))


@jax_option("jax_disable_most_optimizations", True)
def write_slim(classifier: Classifier, path: epath.Path, compact: bool) -> None:
    """The logits, the features and the familiarity share the nodes that they have in common."""
    model, graph, first = classifier.model, _graph_of(classifier, compact), classifier.weights[0]
    shape = (model.count_members(), "batch", len(classifier.class_names))
    graph.output(Port("logits", np.float32, shape), logits := _add_logits(graph, classifier))
    features = trace(graph, functools.partial(embedding, model), first)(first)
    graph.output(Port("features", np.float32, ("batch", "size")), features)
    if classifier.reference:
        graph.output(_FAMILIARITY, _add_familiarity(graph, classifier, logits))
    graph.save(path, {"class_names": json.dumps(classifier.class_names)})

    images = probe_images(classifier.preprocessing.shape)
    found, (expected, familiarity) = _run(path, images), classifier.logits_and_familiarity(images)
    _require_close(path, found[0], expected)
    if familiarity is not None:
        _require_close(path, found[2], familiarity)


def _graph_of(classifier: Classifier, compact: bool = False) -> Graph:
    return Graph(Port("images", np.uint8, ("batch", *classifier.preprocessing.shape)), compact)


def _member_logits(model: Model, member: Any, images: jax.Array) -> jax.Array:
    return model.logits(member[0], images, member[1])


def _add_logits(graph: Graph, classifier: Classifier) -> str:
    members = classifier.model.members(classifier.weights)
    add = trace(graph, functools.partial(_member_logits, classifier.model), members[0])
    return graph.add("Concat", *map(add, members), axis=0)


def _logits_in_jax(classifier: Classifier, images: np.ndarray) -> np.ndarray:
    model = classifier.model
    compiled = jax.jit(functools.partial(_member_logits, model))
    with jax.default_matmul_precision("highest"):
        return np.concatenate([compiled(own, images) for own in model.members(classifier.weights)])


def _add_familiarity(graph: Graph, classifier: Classifier, logits: str = "") -> str:
    reference, first = classifier.reference, classifier.weights[0]
    assert reference
    more = []
    if reference.top_logit:
        mean = graph.add(
            "ReduceMean", logits or _add_logits(graph, classifier), axes=[0], keepdims=0
        )
        more = [Port(mean, np.float32, ("batch", len(classifier.class_names)))]

    def familiarity(variables: Any, images: jax.Array, mean_logits: Any = None) -> jax.Array:
        scores = reference.traced(describe(classifier.model, variables, images), jnp)
        top = reference.top_logit
        return top.applied(scores, mean_logits, jnp) if top else scores

    return trace(graph, familiarity, first, more)(first)


def _familiarity_in_jax(classifier: Classifier, images: np.ndarray) -> Any:
    reference = classifier.reference
    assert reference
    if reference.top_logit:
        return classifier.logits_and_familiarity(images)[1]
    return reference.score(classifier.describe(images))


def _copy_with_temperature(bundle: epath.Path, temperature: float, path: epath.Path) -> None:
    """Without the user's code, the graph cannot be made again. Only its last division changes."""
    manifest = bundles.read_manifest(bundle)
    if bundles.ONNX not in manifest["files"]:
        raise MissingRule(manifest["classifier"].get("without_onnx", f"{bundle} has none."))
    model = onnx.load(os.fspath(bundles.verified(bundle, manifest, bundles.ONNX)))
    divisor = onnx.numpy_helper.from_array(np.array(temperature, np.float32), "temperature")
    division = [node for node in model.graph.node if node.op_type == "Div"][-1]
    former, division.input[1] = division.input[1], divisor.name
    is_shared = former != divisor.name and any(former in node.input for node in model.graph.node)
    if not is_shared:
        model.graph.initializer.remove(next(t for t in model.graph.initializer if t.name == former))
    model.graph.initializer.append(divisor)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"temperature": json.dumps(temperature)})
    onnx.save(model, os.fspath(path))


@jax_option("jax_disable_most_optimizations", True)
def write_generator(generator: Generator, folder: epath.Path) -> None:
    shape, variables = generator.architecture, generator.variables
    images = Port("images", np.uint8, ("batch", *shape.image_shape))
    codes = Port("codes", np.float32, ("batch", shape.latent_size))
    probabilities = Port("probabilities", np.float32, ("batch", shape.num_classes))
    probes = {
        images: probe_images(shape.image_shape),
        codes: np.random.default_rng(0).standard_normal((_PROBE_ROWS, shape.latent_size), "f4"),
    }
    for name, function, source, result in (
        ("encoder", generator.pure_encode, images, codes),
        ("decoder", generator.pure_decode, codes, images),
        ("latent_classifier", generator.pure_logits, codes, probabilities),
    ):
        graph, path = Graph(source), folder / f"{name}.onnx"
        value = trace(graph, function, variables)(variables)
        with jax.default_matmul_precision("highest"):
            expected = jax.jit(function)(variables, probes[source])
        if result is probabilities:
            value, expected = graph.add("Softmax", value), jax.nn.softmax(expected)
        graph.output(result, value)
        graph.save(path, {})
        _require_close(path, _run(path, probes[source])[0], np.asarray(expected))


def probe_images(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (_PROBE_ROWS, *shape), np.uint8)


def _run(path: epath.Path, batch: np.ndarray) -> list[np.ndarray]:
    # Unless told otherwise before it loads, onnxruntime reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # For three rows, optimising costs more than it saves, and copies the weights for each pass.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    runtime = onnxruntime.InferenceSession(os.fspath(path), options, ["CPUExecutionProvider"])
    return runtime.run(None, {runtime.get_inputs()[0].name: batch})


def _require_close(path: epath.Path, found: np.ndarray, expected: np.ndarray) -> None:
    # A pixel that lies on a half may round either way.
    allowed = 1 if expected.dtype == np.uint8 else _RAW_TOLERANCE * (1 + np.abs(expected).max())
    gap = np.abs(found.astype(np.float64) - expected).max()
    if not gap <= allowed:
        raise UserError(
            f"{path.name} differs from the network in JAX by {gap:.2g}. "
            "Upgrade omada-jax and onnxruntime, and report this if it remains."
        )
