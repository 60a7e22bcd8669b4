"""What a config takes from outside: a network, a stage, a loss, starting weights, a backbone."""

import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
from etils import epath
from ml_collections import ConfigDict

from omada_jax.classifier import shape_checks
from omada_jax.classifier.model import Inputs, Model
from omada_jax.config import modules
from omada_jax.config.loading import flatten
from omada_jax.errors import UserError
from omada_jax.methods import Augmentation, built_in_loss, find_method
from omada_jax.methods.base import Loss
from omada_jax.methods.own import FunctionStage
from omada_jax.networks.backbones import Backbone
from omada_jax.networks.own import OwnNetwork
from omada_jax.omada.attack import given_set
from omada_jax.runs import starting_weights
from omada_jax.runs.identity import Record
from omada_jax.runs.representations import backbone as backbones
from omada_jax.runs.representations.choice import representation_for
from omada_jax.settings import Settings
from omada_jax.storage import bundles, files

NETWORK, STAGE, LOSS, COSTS = "model.net", "augment.own", "train.loss", "decision.costs"
_SOURCE_COPY = "own_source"
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """Read once, so that an edit in mid-run cannot put new code under an old name."""

    code: Mapping[str, modules.Code] = dataclasses.field(default_factory=dict)
    loaded: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    weights: starting_weights.Start | None = None
    backbone: Backbone | None = None
    costs_digest: str = ""
    set_digest: str = ""

    @classmethod
    def of(
        cls, config: ConfigDict, run: epath.Path | None = None, backbone: Backbone | None = None
    ) -> "Parts":
        """`backbone` is the config's, if it has been read already."""
        code = modules.named_in(config)
        weights = (
            starting_weights.read(config.model.init_from, run) if config.model.init_from else None
        )
        if config.model.backbone and not backbone:
            backbone = backbones.read(config.model.backbone, run)
        costs = files.absolute(config.decision.costs)
        digest = bundles.checksum(costs) if os.path.isfile(costs) else ""
        loaded = {key: each.load() for key, each in code.items()}
        return cls(code, loaded, weights, backbone, digest, given_set.digest(config.attack.set))

    @classmethod
    def network_of(cls, run: epath.Path, record: Record) -> "Parts":
        """The code that a stored run's weights belong to. No other version is imported."""
        if backbones.KEY in record.get("parts", {}):
            return cls(backbone=backbones.kept_in(run, record))
        return cls.as_trained(NETWORK, run, record) if NETWORK in record.get("parts", {}) else cls()

    @classmethod
    def as_trained(cls, key: str, run: epath.Path, record: Record) -> "Parts":
        """The version of one key's code that a stored run had."""
        entry, spec, state = record["parts"][key], flatten(record["config"])[key], "cannot be found"
        for code in modules.versions(key, spec, [entry["folder"]]):
            if code.digest == entry["digest"]:
                return cls({key: code}, {key: code.load()})
            state = "has changed since"
        raise UserError(
            f"{run} was trained with {key}={spec}, whose source {state}. The run keeps a "
            f"copy in {run / _SOURCE_COPY}: work from that folder, or put its files back."
        )

    @property
    def entries(self) -> dict[str, Any]:
        """The `parts` of a run's record."""
        entries: dict[str, Any] = {
            key: {"digest": code.digest, "folder": os.fspath(code.folder)}
            for key, code in self.code.items()
        }
        if self.backbone:
            entries[backbones.KEY] = {"digest": self.backbone.digest, **self.backbone.description}
        if self.set_digest:
            entries[given_set.KEY] = {"digest": self.set_digest}
        if self.costs_digest:
            entries[COSTS] = {"digest": self.costs_digest}
        return entries | ({starting_weights.KEY: self.weights.entry} if self.weights else {})

    @property
    def contents(self) -> dict[str, str]:
        return {key: entry["digest"] for key, entry in self.entries.items()}

    @property
    def trained_on(self) -> list[str]:
        """On unchanged data, a run makes its splits as the run of its starting weights did."""
        return [self.weights.trained_on] if self.weights and self.weights.trained_on else []

    def keep_in(self, run: epath.Path) -> None:
        for code in self.code.values():
            for path, text in code.sources.items():
                if not (copy := run / _SOURCE_COPY / path).exists():
                    files.write_bytes(copy, text.encode("utf-8", "surrogateescape"))
        if self.weights and not (run / starting_weights.COPY).exists():
            files.write_arrays(run / starting_weights.COPY, self.weights.arrays)
        if self.backbone and not (run / backbones.COPY).exists():
            files.write_arrays(run / backbones.COPY, files.flatten(self.backbone.params))

    def model(self, settings: Settings, inputs: Inputs, labelled: int = 0) -> Model:
        """From images to logits. `labelled` counts the training and the validation images."""
        return representation_for(settings).whole_model(settings, self, inputs, labelled)

    def network(self, settings: Settings, num_classes: int) -> OwnNetwork | None:
        if NETWORK not in self.code:
            return None
        with self.code[NETWORK].blamed_for("cannot be built"):
            return _network(self.loaded[NETWORK], settings, num_classes)

    def stage(self, settings: Settings, num_classes: int) -> Augmentation | None:
        if STAGE not in self.code:
            return None
        with self.code[STAGE].blamed_for("cannot be used"):
            return _stage(self.loaded[STAGE], {**settings.own, "num_classes": num_classes})

    def loss(self, settings: Settings) -> Loss:
        if not (settings.train.loss and LOSS in self.code):
            return built_in_loss(settings)
        with self.code[LOSS].blamed_for("cannot be used"):
            wanted = "It must be a function (logits, targets) -> a loss for each row"
            return _function(self.loaded[LOSS], settings.own, ("logits", "targets"), wanted)

    def check(self, settings: Settings, model: Model) -> None:
        """Traces the user's code as training will, so that its faults show before any work."""
        mixes_hidden = find_method(settings.method).mixes_hidden
        if stage := self.stage(settings, model.inputs.num_classes):
            with self.code[STAGE].blamed_for("cannot be used"):
                batch = shape_checks.check_stage(stage, model.inputs, settings.train.batch_size)
            mixes_hidden |= batch.hidden_site is not None
        if LOSS in self.code:
            loss = self.loss(settings)
            with self.code[LOSS].blamed_for("cannot be used"):
                shape_checks.check_loss(loss, model.inputs.num_classes)
        if NETWORK in self.code:
            with self.code[NETWORK].blamed_for("cannot be used"):
                shape_checks.check_network(model.plain(), mixes_hidden)
                model.template()  # SWAG, Laplace, SNGP and MIMO ask more of it.


def _network(kind: Any, settings: Settings, num_classes: int) -> OwnNetwork:
    if not (inspect.isclass(kind) and issubclass(kind, nn.Module)):
        raise UserError("It must be a subclass of flax.linen.Module, and not an instance of one.")
    if "num_classes" not in modules.parameters(kind):
        raise UserError("It needs a field `num_classes: int`.")
    arguments = list(modules.parameters(getattr(kind, "__call__", None)))[2:]  # noqa: B004
    if not {"train", "layers"} & set(arguments):
        raise UserError(
            "It needs `__call__(self, images, train: bool)` or `__call__(self, images, layers)`."
        )
    sizes = {name: settings.model[name] for name in ("depth", "width") if settings.model[name]}
    for name in sizes.keys() - modules.parameters(kind).keys():
        _warn_once(f"{settings.model.net} has no field `{name}`, so model.{name} has no effect.")
    values = {**sizes, **settings.own, "num_classes": num_classes}
    return OwnNetwork(_given(kind, values)(), takes_layers="layers" in arguments)


def _stage(part: Any, values: Mapping[str, Any]) -> Augmentation:
    if inspect.isclass(part) and issubclass(part, Augmentation):
        return _given(part, values)()
    if isinstance(part, Augmentation):
        return part
    wanted = "It must be a function (key, images, targets) -> (images, targets), or an Augmentation"
    return FunctionStage(_function(part, values, ("key", "images", "targets"), wanted))


def _function(part: Any, values: Mapping[str, Any], arguments: Sequence[str], wanted: str) -> Any:
    if not callable(part) or inspect.isclass(part):
        raise UserError(f"{wanted}.")
    function = _given(part, values, positional=len(arguments))
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise UserError(
            f"{wanted}, but its signature is {inspect.signature(part)}: {error}. Further "
            "arguments come from the config's own.* keys."
        ) from None
    return function


def _given(part: Any, values: Mapping[str, Any], positional: int = 0) -> Any:
    """Fills the parameters that have a value of their name."""
    names = list(modules.parameters(part))[positional:]
    return functools.partial(part, **{name: values[name] for name in names if name in values})


_warn_once = functools.cache(_logger.warning)
