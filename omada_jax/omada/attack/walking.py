"""Walks many paths at once, on all devices or cores, and drops those that have nothing to add."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np

from omada_jax.omada.attack import paths
from omada_jax.runtime import devices
from omada_jax.settings import AttackSettings

_STEPS_BETWEEN_CUTS = 50
# Blocks come in few sizes, since each is compiled.
_BLOCK_UNIT = 256
# A step is too short for XLA to share among cores, so several blocks are walked side by side.
_MOST_THREADS = 4


class Walker:
    """`logits(variables, code)` is the classifier. Paths are numbered, for their random draws."""

    def __init__(
        self, config: AttackSettings, sampler: str, logits: Callable[[Any, jax.Array], jax.Array]
    ):
        self._config, self._sampler, self._logits = config, sampler, logits
        is_one_cpu = devices.on_cpu() and devices.count() == 1
        self._threads = min(_MOST_THREADS, joblib.cpu_count()) if is_one_cpu else 1
        self._mapped = functools.cache(
            lambda function, size: devices.RowMap(function, size, "dense")
        )

    def __call__(
        self, variables: Any, numbers: np.ndarray, starts: np.ndarray, labels: np.ndarray
    ) -> tuple[paths.Walk, np.ndarray]:
        """Each path's end and target. `variables` are replicated; `labels` are the sources'."""
        config, going = self._config, np.arange(len(starts))
        walks, targets = self._in_blocks(self._begin, variables, numbers, starts, labels)
        can_cut = config.cutoff and self._sampler != "uniform"
        stride = _STEPS_BETWEEN_CUTS if can_cut else config.steps
        leaves, structure = jax.tree.flatten(walks)
        for first in range(1, config.steps + 1, stride):
            end = min(first + stride, config.steps + 1)
            shared = variables, devices.broadcast(np.array([first, end], np.int32))
            rows = (array[going] for array in (targets, *leaves))
            walked = self._in_blocks(self._advance, shared, *rows)
            for leaf, part in zip(leaves, jax.tree.leaves(walked), strict=True):
                leaf[going] = part
            # Past its target a path only grows surer, so no later point outweighs this one.
            rest = walked.weight * (config.steps + 1 - end)
            if not len(going := going[~(walked.arrived & (rest < config.cutoff * walked.total))]):
                break
        return jax.tree.unflatten(structure, leaves), targets

    def program(self, variables: Any, start: np.ndarray, count: int) -> devices.Program:
        """For `count` paths at once. `variables` are not replicated here."""
        one = np.zeros(1, np.int32)
        walk, target = jax.eval_shape(self._begin, variables, one, start[None], one)
        rows = [np.zeros(x.shape, x.dtype) for x in (target, *jax.tree.leaves(walk))]
        mapped = self._mapped(self._advance, self._block(count))
        return mapped.program((variables, np.zeros(2, np.int32)), *rows)

    def _block(self, count: int) -> int:
        return -(-count // (self._threads * _BLOCK_UNIT)) * _BLOCK_UNIT

    def _in_blocks(self, function: Callable[..., Any], shared: Any, *arrays: np.ndarray) -> Any:
        mapped = self._mapped(function, size := self._block(len(arrays[0])))
        blocks = [[a[at : at + size] for a in arrays] for at in range(0, len(arrays[0]), size)]
        with ThreadPoolExecutor(self._threads) as pool:
            each = pool.map if len(blocks) > 1 else map
            parts = list(each(lambda block: mapped(shared, *block), blocks))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def _begin(self, variables: Any, *rows: Any) -> tuple[paths.Walk, jax.Array]:
        config, classifier = self._config, functools.partial(self._logits, variables)

        def one(number: jax.Array, start: jax.Array, label: jax.Array) -> Any:
            key = jax.random.fold_in(jax.random.key(config.seed), number)
            target_key, key = jax.random.split(key)
            classes = len(classifier(start))
            target = paths.draw_target(target_key, label, classes, config.boundary_fraction)
            size, count = config.step_size, config.samples_per_path
            return paths.begin(key, classifier, start, target, size, count), target

        return jax.vmap(one)(*rows)

    def _advance(self, shared: Any, targets: jax.Array, *leaves: jax.Array) -> paths.Walk:
        classifier, (first, end) = functools.partial(self._logits, shared[0]), shared[1]
        size, sampler = self._config.step_size, self._sampler
        return jax.vmap(
            lambda walk, target: paths.advance(classifier, walk, target, first, end, size, sampler)
        )(paths.Walk(*leaves), targets)
