"""Classifier training as a task for the loop: batches in, validation after each epoch."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from scipy import special

from omada_jax.classifier.model import Model, Predictor, images_at_once
from omada_jax.classifier.optimiser import make_optimiser, with_backbone_rate
from omada_jax.classifier.step import STATISTICS, Examples, SharedExamples, Step, TrainState
from omada_jax.classifier.uncertainty.base import BATCHES_FOR_STATISTICS
from omada_jax.data import Dataset
from omada_jax.data.images.lazy import LazyImages
from omada_jax.evaluation import Predictions, measure
from omada_jax.methods import Augmentation
from omada_jax.methods.base import Loss
from omada_jax.networks.own import OwnNetwork
from omada_jax.networks.pretrained import Pretrained
from omada_jax.runtime import devices, loop, order
from omada_jax.settings import Settings, TrainSettings
from omada_jax.storage import checkpoints, files

NAME = "classifier"
States = tuple[TrainState, ...]


class ClassifierTask:
    """The host state holds each copy's best weights so far, by validation accuracy.

    It also holds the `record` that the model's `Uncertainty` keeps, if it keeps one.

    `start` has arrays by name that replace initial ones. Members take its entries in turn.
    """

    name = NAME

    def __init__(
        self,
        config: Settings,
        dataset: Dataset,
        model: Model,
        stages: Sequence[Augmentation],
        start: Sequence[Mapping[str, np.ndarray]] = (),
        loss: Loss = optax.softmax_cross_entropy,
    ):
        uncertainty = model.uncertainty
        stages = (*stages, *uncertainty.stages())
        self._config, self.dataset, self.model, self._stages = config, dataset, model, stages
        self._an_epoch = order.steps_per_epoch(len(dataset.train), config.train.batch_size)
        self.evaluate_every = self._an_epoch * config.train.validate_every
        self.steps = order.classifier_steps(config.train, len(dataset.train))
        # A member's number and the seed decide all that is random about it.
        self._members = [config.ensemble.first_member + copy for copy in range(model.copies)]
        self._start, keep_norms = start, bool(start) or isinstance(model.network, OwnNetwork)
        outputs, shape = dataset.num_classes * uncertainty.heads, uncertainty.schedule(self.steps)
        optimiser = make_optimiser(config.train, self._an_epoch, outputs, keep_norms, shape)
        optimiser = uncertainty.optimiser(optimiser)
        if isinstance(model.network, Pretrained):
            optimiser = with_backbone_rate(optimiser, config.train)
        dtype = jnp.dtype(devices.compute_dtype(config.precision))
        self.pure_step = Step(
            model, stages, optimiser, dtype, _class_weights(config.train, dataset), loss
        )
        self._update = devices.parallel(self.pure_step.train_step, donate_first=True)
        batch_size = config.evaluation.batch_size
        if isinstance(dataset.train.images, LazyImages):
            each = images_at_once(dataset.image_shape, -(-batch_size // devices.count()))
            batch_size = each * devices.count()
        self.batch_size, self.predict = batch_size, Predictor(model, batch_size)

    def run(self, settings: loop.Settings) -> loop.Result:
        return loop.run(self, settings)

    def init(self) -> loop.State:
        init, key = devices.initialiser(self.pure_step.init), jax.random.key(self._config.seed)
        states = tuple(self._started(init(jax.random.fold_in(key, m)), m) for m in self._members)
        best = tuple(_best(state.variables, accuracy=-1.0, epoch=0) for state in states)
        for kept, state in zip(best, states, strict=True):
            kept["record"] = self.model.uncertainty.empty_record(state.variables["params"])
        return loop.State(states, best)

    def examples(self, member: int, step: int) -> Examples:
        """The global batch."""
        return Examples(*self._gathered(member, step, shared=False))

    def shares(self, member: int, step: int) -> SharedExamples:
        """This host's part of it, with a leading axis of devices. No other image is read."""
        return SharedExamples(*self._gathered(member, step, shared=True))

    def _gathered(self, member: int, step: int, shared: bool) -> tuple[Any, ...]:
        train, size = self.dataset.train, self._config.train.batch_size
        seed = (self._config.seed, member)
        rows = order.batch_rows((*seed, 0), len(train), size, step)
        rows = devices.shares(rows) if shared else rows

        def supplied(index: int, stage: Augmentation) -> Any:
            arguments = (*seed, index + 1), step, size
            if shared and stage.takes_shares:
                return stage.supply_shares(*arguments)
            arrays = stage.supply(*arguments)
            return devices.broadcast(arrays) if shared else arrays

        extras = tuple(supplied(*pair) for pair in enumerate(self._stages))
        soft = None if train.soft_labels is None else train.soft_labels[rows]
        return devices.taken(train.images, rows), train.labels[rows], rows, extras, soft

    def programs(self) -> dict[str, devices.Program]:
        state = jax.eval_shape(self.pure_step.init, jax.random.key(0))
        return {
            "step": devices.Program(self.pure_step.train_step, state, (self.shares(0, 0),), True),
            "prediction": self.predict.program(state.variables, self.dataset.validation.images[:1]),
        }

    def step(self, states: States, step: int) -> tuple[States, dict[str, list[jax.Array]]]:
        updated = [
            self._update(state, self.shares(member, step))
            for state, member in zip(states, self._members, strict=True)
        ]
        return tuple(state for state, _ in updated), {"loss": [loss for _, loss in updated]}

    def evaluate(self, states: States, step: int) -> tuple[States, loop.Assessment]:
        validation, epoch = self.dataset.validation, step // self._an_epoch
        weights = [devices.snapshot(state.variables) for state in states]
        fetch = self.predict.queue(weights, validation.images)

        @functools.cache
        def predictions() -> tuple[np.ndarray, np.ndarray]:
            """Logits, and probabilities [copies, views, images, classes]."""
            logits = fetch()
            if not np.isfinite(logits).all():
                raise loop.diverged(self.name, step)
            probs = special.softmax(logits.astype(np.float64), axis=-1)
            by_view = probs.reshape(self.model.copies, self.model.views, -1, *probs.shape[1:])
            return logits, by_view.mean(axis=2)  # MC-dropout's passes are one view.

        mixed: list[list[float]] = []
        if jax.tree.leaves(states[0].augmentations):
            # The next step depends on these predictions, so an adaptive method must wait for them.
            judged = predictions()[1]
            if self._config.camixup.gate_on == "ensemble":
                judged = np.broadcast_to(judged.mean(axis=(0, 1)), judged.shape)
            adapted = [self._adapt(*pair) for pair in zip(states, judged, strict=True)]
            states = tuple(state for state, _ in adapted)
            mixed = [gate for _, gates in adapted for gate in gates]

        def assess(best: tuple[Any, ...]) -> tuple[tuple[Any, ...], loop.Row]:
            logits, probs = predictions()
            made = Predictions(logits, validation.labels, soft_labels=validation.soft_labels)
            metrics = measure(made, self._config.evaluation.bins)
            row = {f"validation_{key}": metrics[key] for key in ("accuracy", "nll", "ece")}
            right = probs.mean(axis=1).argmax(axis=-1) == validation.labels
            accuracies = right.mean(axis=-1).astype(np.float32)
            copies = zip(best, weights, accuracies, strict=True)
            best = tuple(self._kept(*copy, step) for copy in copies)
            return best, {"epoch": epoch, **row, **({"mixed": mixed} if mixed else {})}

        return states, assess

    def with_own_statistics(self, state: TrainState, params: Any) -> Any:
        """The variables for other parameters, with their statistics on the last batches."""
        variables = {**state.variables, "params": params}
        if STATISTICS not in variables:
            return variables
        held = devices.replicate(state.replace(variables=variables, optimiser=None))
        found = [
            self._statistics(
                held.replace(step=devices.broadcast(np.int32(step))),
                self.shares(self._members[0], step),
            )
            for step in range(self.steps)[-BATCHES_FOR_STATISTICS:]
        ]
        means = jax.tree.map(lambda *own: np.mean(own, axis=0), *devices.unreplicate(found))
        return {**variables, STATISTICS: means}

    @functools.cached_property
    def _statistics(self) -> Any:
        return devices.parallel(self.pure_step.batch_statistics)

    def _kept(self, kept: Any, variables: Any, accuracy: np.floating, step: int) -> Any:
        """One copy's host state after a validation."""
        fetch = functools.cache(lambda: devices.unreplicate(variables))
        record = self.model.uncertainty.recorded(
            kept.get("record"), lambda: fetch()["params"], step / self.steps
        )
        if accuracy >= kept["accuracy"]:
            kept = _best(fetch(), accuracy, step // self._an_epoch)
        return kept | {"record": record}

    def _started(self, state: TrainState, member: int) -> TrainState:
        given = self._start[member % len(self._start)] if self._start else {}
        variables = jax.tree.map_with_path(
            lambda path, initial: given.get(files.name_of(path), initial), state.variables
        )
        return state.replace(variables=variables)

    def _adapt(self, copy: TrainState, probs: np.ndarray) -> tuple[TrainState, list[list[float]]]:
        """One copy, ready for the next epoch, and its gates in the epoch just ended."""
        states, labels = devices.unreplicate(copy.augmentations), self.dataset.validation.labels
        adapted, gates = [], []
        for view, view_probs in enumerate(probs):
            own = jax.tree.map(lambda leaf, view=view: leaf[view], states)
            pairs = list(zip(self._stages, own, strict=True))
            shares = [stage.mixed_classes(state) for stage, state in pairs]
            gates += [share.round(3).tolist() for share in shares if share is not None]
            adapted.append(tuple(stage.adapt(state, view_probs, labels) for stage, state in pairs))
        stacked = jax.tree.map(lambda old, *new: np.stack(new).astype(old.dtype), states, *adapted)
        return copy.replace(augmentations=devices.replicate(stacked)), gates


def _class_weights(config: TrainSettings, dataset: Dataset) -> list[float] | None:
    """Each class weighs the same in all, and an image weighs 1 on average."""
    if config.class_weights == "none":
        return None
    counts = np.bincount(dataset.train.labels, minlength=dataset.num_classes)
    weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    return np.where(counts > 0, weights, 1).tolist()


def _best(variables: Any, accuracy: float | np.floating, epoch: int) -> dict[str, Any]:
    return {"variables": variables, "accuracy": np.float32(accuracy), "epoch": np.int32(epoch)}


def final_checkpoint(
    workdir: epath.Path, train: TrainSettings, train_examples: int, steps: int = 0
) -> checkpoints.Checkpoint | None:
    """None if training has not ended, or its last checkpoint is lost."""
    stored = checkpoints.read_latest(loop.checkpoint_dir(workdir, NAME))
    steps = steps or order.classifier_steps(train, train_examples)
    return stored if stored and stored.step == steps else None


def weights_in(arrays: dict[str, Any], which: str) -> list[Any]:
    """Each copy's "best" or "last" variables, from a checkpoint's nested arrays."""
    # A head that was fitted in closed form has one set of weights, and no device state.
    copies = arrays["device" if which == "last" and "device" in arrays else "host"]
    return [copy["variables"] for copy in files.as_list(copies)]
