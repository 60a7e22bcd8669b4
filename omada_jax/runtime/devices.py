"""Devices and hosts. The only module that names `pmap`.

A *replicated* tree has a leading axis of local devices, with the same values on each. Each device
receives its own share of a batch. A step draws its few random numbers for the whole global batch
and keeps those of its rows, so results do not depend on the number of devices.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from omada_jax.errors import UserError
from omada_jax.runtime import host

AXIS = "devices"
Tree = Any

# By default XLA hands CPU work to a library, YNN, whose convolutions have slow weight gradients.
# It is faster than XLA at batch norm's long sums and slower at short ones, such as a softmax's.
_LEFT_TO_YNN = {
    "convolutional": "LIBRARY_FUSION_TYPE_REDUCE",
    "dense": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
Kind = Literal["convolutional", "dense"]


_imagined: list[Sequence[Any]] = []


class Program(NamedTuple):
    """A function for `parallel`, with arguments from which it can be compiled elsewhere."""

    function: Callable[..., Any]
    held: Tree  # Its first argument, which stays on each device. Shapes will do.
    fed: tuple[Tree, ...]  # The others, from the host, with their leading axis of devices.
    donates: bool = False


def bytes_of(tree: Tree) -> int:
    """Shapes will do."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@contextlib.contextmanager
def imagining(others: Sequence[Any]) -> Iterator[None]:
    """Has programs built and traced as for those devices, all on this host. They cannot run."""
    _imagined.append(others)
    try:
        yield
    finally:
        _imagined.pop()


def platform() -> str:
    return _imagined[-1][0].platform if _imagined else jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def count() -> int:
    return len(_imagined[-1]) if _imagined else jax.device_count()


def _local_count() -> int:
    return count() // jax.process_count()


def _first() -> Any:
    return _imagined[-1][0] if _imagined else jax.local_devices()[0]


def is_main_host() -> bool:
    return jax.process_index() == 0


def describe() -> str:
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{count()} × {_first().device_kind}{hosts}"


def compute_dtype(precision: str) -> str:
    """Resolves "auto" to bfloat16 on hardware that has it."""
    if precision != "auto":
        return precision
    device = _first()
    capability = str(getattr(device, "compute_capability", "0")).split(".")[0]
    modern_gpu = device.platform == "gpu" and capability.isdigit() and int(capability) >= 8
    return "bfloat16" if device.platform == "tpu" or modern_gpu else "float32"


def products(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """While tracing: keeps float32 products whole. A TPU or a GPU would round their factors."""
    is_rounded = jnp.dtype(dtype) == jnp.float32 and not on_cpu()
    return jax.default_matmul_precision("highest") if is_rounded else contextlib.nullcontext()


def check_divides(key: str, batch_size: int, multiple: int = 1) -> None:
    """Refuses a global batch that the devices cannot share equally."""
    if batch_size % count():
        unit = int(np.lcm(count(), multiple))
        below = batch_size // unit * unit
        nearest = " or ".join(str(size) for size in (below, below + unit) if size)
        raise UserError(
            f"{key}={batch_size} does not divide among {count()} devices. Use {nearest}."
        )


@functools.cache
def _compiler_options(kind: Kind) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    # The option is experimental. Asked for per program, an unknown one is an exception; in
    # XLA_FLAGS it would abort the process, and come too late in a notebook that has used JAX.
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": _LEFT_TO_YNN[kind]}
    if kind == "dense":  # Where the processor has such registers. Narrow convolutions lose by it.
        options["xla_cpu_prefer_vector_width"] = 512
    try:
        jax.jit(jnp.negative, compiler_options=options).lower(1.0).compile()
    except (jax.errors.JaxRuntimeError, ValueError):
        return {}
    return options


def parallel(
    function: Callable[..., Any], donate_first: bool = False, kind: Kind = "convolutional"
) -> Callable[..., Any]:
    """Compiles `function` to run on every device, over the leading axis of its arguments."""
    host.use_compilation_cache()
    donated = (0,) if donate_first else ()
    if _compiler_options(kind) and jax.process_count() == 1:
        # pmap takes no compiler options, but a jit around it does.
        mapped = jax.pmap(function, AXIS)
        return jax.jit(mapped, donate_argnums=donated, compiler_options=_compiler_options(kind))
    return jax.pmap(function, AXIS, donate_argnums=donated)


def initialiser(function: Callable[[jax.Array], Tree]) -> Callable[[jax.Array], Tree]:
    """Compiles a function that draws initial weights from a key."""
    # Optimising a random draw for each shape of kernel takes a CPU far longer than making it.
    compiled = jax.jit(function, compiler_options=_UNOPTIMISED if on_cpu() else None)
    # A jit with options cannot be traced, as it is when a checkpoint needs the state's shapes.
    return lambda key: function(key) if isinstance(key, jax.core.Tracer) else compiled(key)


def broadcast(tree: Tree) -> Tree:
    """Host arrays with a leading device axis, to pass to a `parallel` function."""
    return _repeated(tree, _local_count())


def _repeated(tree: Tree, times: int) -> Tree:
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (times, *np.shape(leaf))), tree)


def shares(rows: np.ndarray) -> np.ndarray:
    """This host's part of a global batch, with a leading device axis."""
    return rows.reshape(jax.process_count(), _local_count(), -1, *rows.shape[1:])[
        jax.process_index()
    ]


def taken(array: Any, rows: np.ndarray) -> np.ndarray:
    """`array[rows]` for `shares` of row numbers, also where the array is read from files."""
    return np.reshape(array[rows.ravel()], (*rows.shape, *array.shape[1:]))


@functools.cache
def _place() -> Callable[[Tree], Tree]:
    return parallel(lambda tree: jax.tree.map(jnp.copy, tree))


def replicate(tree: Tree) -> Tree:
    """Copies to every device, laid out like a step's output so that the step compiles once."""
    return _place()(_repeated(tree, jax.local_device_count()))


def snapshot(tree: Tree) -> Tree:
    """A copy of a replicated tree that outlives the next step, which takes over its buffers."""
    return _place()(tree)


def unreplicate(tree: Tree) -> Tree:
    """One device's copy, as NumPy arrays."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def local_rows(array: jax.Array, axis: int = 0) -> jax.Array:
    """Inside a step: this device's share of a global batch."""
    size = array.shape[axis] // count()
    return jax.lax.dynamic_slice_in_dim(array, jax.lax.axis_index(AXIS) * size, size, axis)


def global_rows(array: jax.Array, axis: int = 0) -> jax.Array:
    """Inside a step: the global batch, from each device's share."""
    return jax.lax.all_gather(array, AXIS, axis=axis, tiled=True)


def reversed_rows(array: jax.Array, axis: int = 0) -> jax.Array:
    """Inside a step: this device's share of the global batch in reverse order."""
    mirror = [(index, count() - 1 - index) for index in range(count())]
    return jnp.flip(jax.lax.ppermute(array, AXIS, mirror), axis)


def mean(tree: Tree) -> Tree:
    """Inside a step: the mean over devices."""
    return jax.lax.pmean(tree, AXIS)


def any_host(*flags: bool) -> tuple[bool, ...]:
    """For each flag, whether it is set on some host. Every host must call this."""
    if jax.process_count() == 1:
        return flags
    return tuple(multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist())


def wait_for_hosts(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


class RowMap:
    """Applies `function(shared, *rows)` to any number of rows, on all devices.

    The last batch is padded, so there is one compilation and each row is counted once. `shared`
    is a replicated tree. Every host gets the whole result, as NumPy arrays. If it `shrinks`, fewer
    rows than a batch are padded only to a power of two.
    """

    def __init__(
        self,
        function: Callable[..., Tree],
        batch_size: int,
        kind: Kind = "convolutional",
        shrinks: bool = False,
    ):
        self._per_device, self._shrinks = -(-batch_size // count()), shrinks

        def map_rows(shared: Tree, *rows: jax.Array) -> Tree:
            with products(jnp.float32):
                return jax.tree.map(global_rows, function(shared, *rows))

        self._function, self._mapped = map_rows, parallel(map_rows, kind=kind)

    def program(self, shared: Tree, *arrays: np.ndarray) -> Program:
        """For one batch. `shared` is not replicated here."""
        return Program(
            self._function, shared, tuple(_shard(a[:1], self._per_device) for a in arrays)
        )

    def __call__(self, shared: Tree, *arrays: Any) -> Tree:
        return _join([unreplicate(part) for part in self._parts(shared, arrays)], len(arrays[0]))

    def queue(self, shared: Tree, *arrays: Any) -> Callable[[], Tree]:
        """Starts the work without waiting. The function returned fetches the result."""
        parts = list(self._parts(shared, arrays))
        return lambda: _join(unreplicate(parts), len(arrays[0]))

    def _parts(self, shared: Tree, arrays: Sequence[Any]) -> Iterator[Tree]:
        per_device, total = self._per_device, len(arrays[0])
        if self._shrinks:
            per_device = min(per_device, 1 << ((total - 1) // count()).bit_length())
        size = per_device * count()
        for start in range(0, total, size):
            rows = [_shard(np.asarray(array[start : start + size]), per_device) for array in arrays]
            yield self._mapped(shared, *rows)


def _shard(rows: np.ndarray, per_device: int) -> np.ndarray:
    if missing := per_device * count() - len(rows):
        rows = np.concatenate([rows, np.repeat(rows[-1:], missing, axis=0)])
    return shares(rows)


def _join(parts: list[Tree], total: int) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:total], *parts)
