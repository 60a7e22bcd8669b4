"""What ordinary networks are made of, in onnxruntime against JAX."""

import os

import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from etils import epath

import omada_jax
from omada_jax.bundle.onnx import graph as onnx_graph
from omada_jax.bundle.onnx import tracing
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.trained import Classifier
from omada_jax.data import Preprocessing
from omada_jax.errors import UserError
from omada_jax.networks import pooling
from omada_jax.networks.own import OwnNetwork

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SHAPE = (6, 4, 4)


def tokens(x):
    return x.reshape(len(x), -1, x.shape[-1])


def patches(x):
    return x.reshape(-1, 3, 2, 2, 2, 4).transpose(0, 1, 3, 2, 4, 5).reshape(len(x), 6, 16)


def with_class_token(x):
    token = nn.Embed(1, 4)(jnp.zeros((1, 1), int))
    joined = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), tokens(x)], axis=1)
    return nn.MultiHeadDotProductAttention(2)(joined)[:, 0]


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.Dense(4)(x), x.mean(axis=1)


def scanned(x):
    stack = nn.scan(
        nn.remat(Block), variable_axes={"params": 0}, split_rngs={"params": True}, length=3
    )
    x, means = stack()(x, None)
    return x.mean(axis=1) + means[1]


ACTIVATIONS = "gelu silu elu selu celu leaky_relu relu6 softplus hard_swish sigmoid log_softmax glu"
OPERATIONS = {
    **{name: getattr(nn, name) for name in ACTIVATIONS.split()},
    "exact gelu": lambda x: nn.gelu(x, approximate=False),
    "mish": jax.nn.mish,
    "prelu": lambda x: nn.PReLU()(x),
    "layer norm": lambda x: nn.LayerNorm()(x),
    "bare layer norm": lambda x: nn.LayerNorm(0.1, use_bias=False, use_scale=False)(x),
    "layer norm of two axes": lambda x: nn.LayerNorm(reduction_axes=(2, 3))(x),
    "layer norm at rank six": lambda x: nn.LayerNorm()(x.reshape(-1, 3, 2, 2, 2, 4)).sum((1, 2)),
    "softmax at rank six": lambda x: nn.softmax(x.reshape(-1, 3, 2, 2, 2, 4), 2).mean((1, 3)),
    "softmax of two axes": lambda x: nn.softmax(x, (1, 2)),
    "softmax of a constant": lambda x: x * nn.softmax(jnp.arange(4.0)) + jnp.arange(4.0).mean(),
    "shares across the other axis": lambda x: (e := jnp.exp(x)) / e.sum(3)[:, :, None],
    "sample variance": lambda x: x.var(1, ddof=1) + x.sum(1) / 5,
    "rms norm": lambda x: nn.RMSNorm()(x),
    "group norm": lambda x: nn.GroupNorm(2)(x),
    "instance norm": lambda x: nn.InstanceNorm()(x),
    "batch norm": lambda x: nn.BatchNorm(use_running_average=True)(x),
    "standardised": lambda x: x / x.std(axis=(1, 2), keepdims=True),
    "unit length": lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True),
    "attention": lambda x: nn.MultiHeadDotProductAttention(2)(tokens(x)),
    "attention along rows": lambda x: nn.MultiHeadDotProductAttention(2)(x),
    "masked attention": lambda x: nn.MultiHeadDotProductAttention(2)(
        tokens(x), mask=np.tri(24, dtype=bool)
    ),
    "jax's attention": lambda x: jax.nn.dot_product_attention(x, x, x),
    "class token": with_class_token,
    "patches": patches,
    "einsum": lambda x: jnp.einsum("bhwc,bhvc->bvw", x, x),
    "max pool": lambda x: nn.max_pool(x - 9, (3, 3), (2, 2), "SAME"),
    "average pool": lambda x: nn.avg_pool(x, (2, 2), (2, 2)),
    "padded average": lambda x: nn.avg_pool(x, (3, 2), (2, 1), "SAME"),
    "average inside": lambda x: nn.avg_pool(x, (3, 3), (1, 1), "SAME", count_include_pad=False),
    "our pools": lambda x: pooling.max_pool(x) + pooling.average_pool(x),
    "global pools": lambda x: x.max(axis=(1, 2)) - x.min(axis=(1, 2)),
    "depthwise": lambda x: nn.Conv(4, (3, 3), 2, feature_group_count=4, padding="REFLECT")(x),
    "dilated": lambda x: nn.Conv(2, (2, 2), kernel_dilation=2, padding="CIRCULAR")(x),
    "transposed": lambda x: nn.ConvTranspose(2, (3, 3), (2, 2))(x),
    "nearest": lambda x: jax.image.resize(x, (len(x), 12, 8, 4), "nearest"),
    "bilinear": lambda x: jax.image.resize(x, (len(x), 9, 5, 4), "bilinear"),
    "repeat": lambda x: x.repeat(2, axis=1),
    "indexing": lambda x: x[:, -1, ::-1] + x[:, :, np.array([2, 0])][:, :4, 0] + x[:, 0],
    "roll and stack": lambda x: jnp.stack([jnp.roll(x, 1, 1), jnp.clip(x, 0, 1) ** 3], -1),
    "scan": scanned,
}


class Of(nn.Module):
    body: object
    num_classes: int = 3

    @nn.compact
    def __call__(self, x, train=False):
        return self.body(x)


def highest_rank(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    shapes = [value.type.tensor_type.shape.dim for value in graph.value_info]
    return max(map(len, [*shapes, *(tensor.dims for tensor in graph.initializer)]))


def assert_agrees(function, variables, path):
    graph = onnx_graph.Graph(onnx_graph.Port("x", np.float32, ("batch", *SHAPE)))
    x = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(np.float32)
    expected = jax.jit(function)(variables, x)
    result = tracing.trace(graph, function, variables)(variables)
    graph.output(onnx_graph.Port("y", np.float32, ("batch", *expected.shape[1:])), result)
    graph.save(epath.Path(path), {})
    runtime = onnxruntime.InferenceSession(str(path))
    for rows in (1, 3):
        found = runtime.run(None, {"x": x[:rows]})[0]
        np.testing.assert_allclose(found, expected[:rows], atol=1e-4, rtol=1e-4)
    assert highest_rank(path) <= 5


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.slow
def test_an_operation(name, random_weights, tmp_path):
    module = Of(OPERATIONS[name])
    variables = random_weights(lambda key: module.init(key, jnp.zeros((1, *SHAPE))))
    assert_agrees(module.apply, variables, tmp_path / "model.onnx")


@pytest.mark.parametrize("seed", range(8))
def test_random_work_at_rank_seven_stays_within_rank_five(seed, tmp_path):
    rng = np.random.default_rng(seed)
    order, axes = rng.permutation(7), rng.integers(1, 7, 4).tolist()
    factors = rng.normal(size=(1, 3, 1, 2, 1, 2, 2)).astype(np.float32)

    def function(_, x):
        x = (x.reshape(-1, 3, 2, 2, 2, 2, 2) * factors).transpose(order)
        x = jnp.moveaxis(x, int(order.argmin()), 0)
        x = jnp.concatenate([x, jnp.flip(x, axes[0])], axes[1]) - x.max(axes[1], keepdims=True)
        return jax.lax.slice_in_dim(x, 1, None, axis=axes[2]).sum(axes[3]).reshape(len(x), -1)

    assert_agrees(function, None, tmp_path / "model.onnx")


def largest_value(path, x):
    """Among all that the graph computes."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    model.graph.output.extend(model.graph.value_info)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    return max(np.abs(result).max() for result in results)


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        (lambda x: x.mean(axis=(1, 2), keepdims=True), "ReduceMean"),
        (lambda x: (x / 100).std(axis=(1, 2)), "ReduceMean"),
        (lambda x: nn.LayerNorm()(x), "LayerNormalization"),
        (lambda x: nn.softmax(x * np.float32([3, -3, 3, -3])), "Softmax"),
    ],
)
def test_no_step_of_a_reduction_overflows_half_precision(body, operator, random_weights, tmp_path):
    module, path = Of(body), tmp_path / "model.onnx"
    assert_agrees(
        module.apply, random_weights(lambda k: module.init(k, np.zeros((1, *SHAPE), "f4"))), path
    )
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert operator in operators and not operators & {"ReduceSum", "ReduceMax"}
    x = np.random.default_rng(0).uniform(0, 20_000, (3, *SHAPE)).astype(np.float32)
    assert largest_value(path, x) < np.finfo(np.float16).max


def classifier_of(body, random_weights):
    network = OwnNetwork(Of(body), takes_layers=False)
    model = Model(network, Inputs([6, 4, 3], 3, [0.5] * 3, [0.3] * 3))
    return Classifier(model, [random_weights(model.init)], Preprocessing(6, 4, 3), "abc")


def test_our_pooling_stays_within_rank_five(untrained, tmp_path):
    assert highest_rank(omada_jax.export(untrained(), tmp_path) / "model.onnx") <= 5


def test_a_missing_operation_is_named_and_the_rest_is_written(random_weights, tmp_path, caplog):
    def body(x):
        return nn.Dense(3, name="head.0")(jnp.sort(x.reshape(len(x), -1)))

    classifier = classifier_of(body, random_weights)
    bundle = omada_jax.load_bundle(omada_jax.export(classifier, tmp_path))
    assert "`sort`" in caplog.text and "`sort`" in (tmp_path / "MODEL_CARD.md").read_text()
    assert set(bundle.manifest["files"]) == {"MODEL_CARD.md", "model.stablehlo", "weights.npz"}
    images = np.random.default_rng(0).integers(256, size=(5, 6, 4, 3), dtype=np.uint8)
    np.testing.assert_allclose(bundle.predict(images), classifier.predict(images), atol=1e-5)


def test_a_network_that_looks_at_the_rest_of_the_batch_is_refused(random_weights, tmp_path):
    def body(x):
        return nn.Dense(3)((x - x.mean(axis=0)).reshape(len(x), -1))

    with pytest.raises(UserError, match="the rest of the batch"):
        omada_jax.export(classifier_of(body, random_weights), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
