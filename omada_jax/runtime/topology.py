"""TPUs that are not here: their names, and what their compiler makes of a program."""

import dataclasses
import math
import os
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from omada_jax.errors import UserError, is_out_of_memory
from omada_jax.runtime import devices

# A chip's memory in GiB, and the grid of each slice by its chips.
_FLAT = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_CUBIC = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8"}
_CHIPS = {"v4": (32, _CUBIC), "v5e": (16, _FLAT), "v5p": (95, _CUBIC), "v6e": (32, _FLAT)}


@dataclasses.dataclass(frozen=True)
class Topology:
    chip: str
    grid: str

    @classmethod
    def named(cls, name: str) -> "Topology":
        """As `v5e:2x4`, or as gcloud's accelerator type, such as `v5litepod-8` or `v4-32`."""
        plain = name.strip().lower().replace("v5litepod", "v5e")
        found = re.fullmatch(r"(\w+)(?::([\dx]+)|-(\d+))", plain)
        if found and found[1] in _CHIPS:
            grids = _CHIPS[found[1]][1]
            grid = found[2] or grids.get(int(found[3]) // _cores(found[1]), "")
            if grid in grids.values():
                return cls(found[1], grid)
        raise UserError(
            f"Unknown topology {name!r}. Give an accelerator type, such as v5litepod-8, v6e-64, "
            f"v4-32 or v5p-8, or CHIP:GRID.\nv5e and v6e have {', '.join(_FLAT.values())}; "
            f"v4 and v5p have {', '.join(_CUBIC.values())}."
        )

    def __str__(self) -> str:
        return f"{self.chip}:{self.grid}"

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.grid.split("x")))

    @property
    def memory_bytes(self) -> int:
        return _CHIPS[self.chip][0] << 30

    def stand_ins(self) -> list[Any]:
        """Enough to trace and lower a program for these chips, without their compiler."""
        return [_StandIn("tpu", f"TPU {self.chip}")] * self.chips

    def compilers_devices(self) -> Sequence[Any] | None:
        """Devices to compile for, or None if libtpu is not installed."""
        # Without these, libtpu asks a metadata server what machine it is on.
        kind = self.chip.replace("v5e", "v5litepod")
        os.environ["TPU_ACCELERATOR_TYPE"] = f"{kind}-{self.chips * _cores(self.chip)}"
        os.environ.update(TPU_SKIP_MDS_QUERY="1", TPU_WORKER_HOSTNAMES="localhost")
        try:
            return topologies.get_topology_desc(str(self), platform="tpu").devices
        except RuntimeError as error:
            if "support not installed" in str(error):
                return None
            raise UserError(f"libtpu cannot compile for {self}: {error}") from error


def _cores(chip: str) -> int:
    """The types of v4 and v5p count cores, two to a chip."""
    return 2 if _CHIPS[chip][1] is _CUBIC else 1


class _StandIn(NamedTuple):
    platform: str
    device_kind: str


class TooLarge(UserError):
    """The compiler refused a program that needs more memory than a chip has."""


def measure(program: devices.Program, chips: Sequence[Any]) -> dict[str, float]:
    """One device's figures for one call. Use it while `devices.imagining(chips)`.

    For stand-ins the program is only lowered. Its operations are then counted before any are
    fused, and there is no `scratch_bytes` or `compile_seconds`.
    """
    is_real = not isinstance(chips[0], _StandIn)
    axes = (devices.AXIS,)
    mesh: Any = Mesh(np.array(chips), axes) if is_real else AbstractMesh((len(chips),), axes)
    spec = PartitionSpec(devices.AXIS)

    def on_one_device(*arguments: Any) -> Any:
        result = program.function(*jax.tree.map(lambda leaf: leaf[0], arguments))
        return jax.tree.map(lambda leaf: leaf[None], result)

    def spread(leaf: Any) -> jax.ShapeDtypeStruct:
        shape = (len(chips), *leaf.shape)
        return jax.ShapeDtypeStruct(shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    held, fed = jax.eval_shape(
        lambda held, fed: (held, jax.tree.map(lambda leaf: leaf[0], fed)), program.held, program.fed
    )
    mapped = jax.shard_map(on_one_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    traced = jax.jit(mapped, donate_argnums=(0,) * program.donates).trace(
        *jax.tree.map(spread, (held, *fed))
    )
    lowered = traced.lower(lowering_platforms=(chips[0].platform,))
    figures: dict[str, float] = {
        "host_bytes": devices.bytes_of(fed),
        "held_bytes": devices.bytes_of(held),
        "activation_bytes": _activation_bytes(lowered.as_text(), trains=program.donates),
    }
    counted: Any = lowered
    if is_real:
        start = time.perf_counter()
        try:
            counted = lowered.compile()
        except jax.errors.JaxRuntimeError as error:
            if is_out_of_memory(error):
                raise TooLarge(str(error).strip().partition("\n")[0]) from error
            raise
        figures["compile_seconds"] = round(time.perf_counter() - start, 1)
        figures["scratch_bytes"] = counted.memory_analysis().temp_size_in_bytes
    costs, text = counted.cost_analysis(), counted.as_text() if is_real else lowered.as_text("hlo")
    return figures | {
        "flops": costs["flops"],
        "bytes_accessed": costs["bytes accessed"],
        "loops": len(re.findall(r" while\(", text)),
        "looked_up": _looked_up(text),
    }


def _looked_up(text: str) -> int:
    """The most values that any one gather or scatter gives. A TPU takes those in turn."""
    shapes = re.findall(r"\[([\d,]+)\]\S* (?:gather|scatter)\(", text)
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def _activation_bytes(text: str, trains: bool) -> float:
    """A guess at `scratch_bytes`: what goes into and out of convolutions and matrix products.

    Training holds all of that for the backward pass, and has three products for each layer.
    Prediction holds one layer's at a time, beside a skip connection.
    """
    products = re.findall(r"stablehlo\.(?:convolution|dot_general)\b.* : (\(.*)", text)
    sizes = [
        sum(
            math.prod(map(int, shape.split("x")[:-1])) * int(bits) // 8
            for shape, bits in re.findall(r"tensor<((?:\d+x)*)[a-z]+(\d+)>", types)
        )
        for types in products
    ]
    return sum(sizes) / 3 if trains else 1.5 * max(sizes, default=0)
