"""What a config will do, worked out and checked before anything is trained or written."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from omada_jax import data, shift
from omada_jax._moved import former_names
from omada_jax.classifier import kernel_task
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.config.checks import check_config
from omada_jax.config.defaults import freeze
from omada_jax.config.hand_over import handed_over, is_asked_for, is_scarce
from omada_jax.config.loading import with_defaults
from omada_jax.config.older_defaults import as_begun
from omada_jax.data import ood_sets
from omada_jax.data.images.lazy import Pixels
from omada_jax.data.loading import as_stored
from omada_jax.data.quality import shots
from omada_jax.errors import UserError
from omada_jax.methods import Augmentation, Ingredients, build_augmentations, find_method
from omada_jax.omada.generator.task import GeneratorTask
from omada_jax.omada.generator.variational import VariationalTask
from omada_jax.runs import (
    decisions,
    effort,
    identity,
    image_list,
    seen_images,
    starting_weights,
    unlabelled,
    workdir,
)
from omada_jax.runs.fitness.judge import Judge
from omada_jax.runs.learners import learner_for
from omada_jax.runs.learners.learner import Learner
from omada_jax.runs.learners.training_loop import LoopLearner
from omada_jax.runs.parts import Parts
from omada_jax.runs.phases import PHASES
from omada_jax.runs.representations import backbone
from omada_jax.runs.representations.choice import representation_for
from omada_jax.runs.representations.features import Features, features_of
from omada_jax.runs.representations.pixels import RawPixels
from omada_jax.runs.representations.pretrained import FrozenFeatures
from omada_jax.runs.representations.representation import Representation
from omada_jax.runtime import devices, host, loop
from omada_jax.settings import DataSettings, Settings
from omada_jax.storage import files

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plan:
    config: ConfigDict
    workdir: epath.Path
    dataset: data.Dataset
    ood_images: Pixels | None
    model: Model
    record: identity.Record
    parts: Parts = dataclasses.field(default_factory=Parts)
    features: Features | None = None  # With a backbone.
    # `plan_on` chooses these two, and the phases ask nothing else about the kind of run.
    representation: Representation = dataclasses.field(default_factory=RawPixels)
    learner: Learner = dataclasses.field(default_factory=LoopLearner)
    # The images that trained the starting weights, as `seen_images.find` gives them.
    seen_before: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    # Plans another config for the same folder and source.
    remake: "Callable[[ConfigDict], Plan] | None" = None
    ood_sets: Mapping[str, Pixels] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.features is not self.representation.features:  # They were given on their own.
            kind: Any = representation_for(self.settings)
            vars(self).update(
                representation=kind(self.features), learner=learner_for(self.settings)
            )

    @functools.cached_property
    def settings(self) -> Settings:
        return freeze(self.config)

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self.settings, self.dataset)

    @property
    def on_features(self) -> bool:
        """Whether `model` is a head alone, which takes a frozen backbone's features."""
        return isinstance(self.representation, FrozenFeatures)

    @property
    def trained_on(self) -> data.Dataset:
        """What `model` takes."""
        return self.representation.trained_on(self.dataset)

    @property
    def all_phases(self) -> list[str]:
        return [*identity.phases_before("evaluation", self.config), "evaluation"]

    @property
    def phases(self) -> list[str]:
        """Those that the method needs before its classifier."""
        return identity.phases_before("classifier", self.config)

    @property
    def sampler(self) -> str | None:
        """The sampler of the OMADA set, or None if the method needs no set."""
        return find_method(self.config.method).sampler

    @property
    def loop_settings(self) -> loop.Settings:
        return loop.Settings(self.workdir, self.config.runtime.checkpoint_seconds)

    @property
    def generator_recipe(self) -> dict[str, Any]:
        return identity.recipe("generator", self.record)

    @property
    def set_recipe(self) -> dict[str, Any]:
        return identity.recipe("set", self.record)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with workdir.claim(self.workdir, self.record):
            if devices.is_main_host():
                self.parts.keep_in(self.workdir)
                if not (self.workdir / "checkpoints").exists():
                    image_list.write(self.workdir, self.dataset)
                    if len(seen := self.seen_before):
                        files.write_arrays(self.workdir / starting_weights.SEEN, {"seen": seen})
            yield

    def generator_task(self) -> GeneratorTask | VariationalTask:
        dataset, dtype = self.dataset, devices.compute_dtype(self.settings.precision)
        kind = GeneratorTask if self.settings.generator.adversarial else VariationalTask
        return kind(self.settings.generator, dataset.train, dataset.num_classes, dtype)

    def classifier_task(self, **made: Any) -> ClassifierTask:
        """`made` are the `Ingredients` that earlier phases gave."""
        return self.task_starting_with((), made)

    def task_starting_with(
        self, heads: Sequence[Any], made: dict[str, Any], last: Sequence[Augmentation] = ()
    ) -> ClassifierTask:
        """The same, where members start with any weights given, and with further `last` stages."""
        settings, dataset, start = self.settings, self.trained_on, self.parts.weights
        own = self.parts.stage(settings, dataset.num_classes) if settings.augment.own else None
        stages = (*build_augmentations(Ingredients(settings, dataset, own=own, **made)), *last)
        weights = heads or (start.weights_for(self.model, dataset.class_names) if start else ())
        given = self.representation.starting_weights(self.model)
        weights = [given | own for own in weights or [{}]] if given else weights
        return ClassifierTask(
            settings, dataset, self.model, stages, weights, self.parts.loss(settings)
        )

    def task(self, **made: Any) -> Any:
        """As `classifier_task`, but the kernel head too comes in the form of a task."""
        if isinstance(self.learner, LoopLearner):
            return self.classifier_task(**made)
        given = features_of(self)
        return kernel_task.FittedTask(self.settings, given.labelled, self.model, given.standard)

    def describe(self) -> str:
        config, dataset = self.settings, self.dataset
        counts = ", ".join(f"{n:,} {name}" for name, n in self.record["dataset"]["counts"].items())
        shape = "×".join(map(str, dataset.image_shape))
        rows = [
            ("workdir", os.fspath(self.workdir)),
            ("devices", f"{devices.describe()}, {devices.compute_dtype(config.precision)}"),
            ("data", f"{dataset.name}: {counts}; {dataset.num_classes} classes of {shape}"),
            *([("shots", found)] if (found := shots.described(dataset)) else ()),
            *((key, f"{code.spec}, in {code.file}") for key, code in self.parts.code.items()),
            *self.representation.describe(self),
            *effort.describe(self),
        ]
        if start := self.parts.weights:
            head = "" if start.class_names == list(dataset.class_names) else ", with a new head"
            rows.append(("start", config.model.init_from + head))
        rows += [PHASES[phase].describe(self) for phase in self.all_phases]
        return "\n".join(f"{name:<11} {text}" for name, text in rows)


def make_plan(
    config: ConfigDict,
    folder: epath.PathLike,
    dataset: data.Dataset | None = None,
    same_data_as: Plan | None = None,
    parts: Parts | None = None,
    numbered: bool = False,
    stored: Collection[str] = (),
    hands_over: bool = True,
) -> Plan:
    """Checks the config, the folder and the data, the quickest first. Writes nothing there.

    `same_data_as` is a plan with equal `data` and `shift` sections and the same backbone, which
    spares reading them. If `numbered`, a folder that saw other images gives way to FOLDER-2.
    `stored` is for `data.load`. Unless `hands_over`, a new run keeps its method on scarce data.
    """
    host.keep_freed_memory()
    config, path = with_defaults(config).lock(), files.absolute(folder)
    given, begun = dataset, {}
    if (path / "config.json").exists():
        begun, hands_over, named = workdir.read_record(path), False, config.model.backbone
        config = as_begun(config, begun).lock()
        parts = parts if config.model.backbone == named else None
    check_config(config)
    workdir.check_config_matches(path, config)
    parts = parts or Parts.of(config, path)
    if same_data_as:
        dataset, ood, seen = same_data_as.dataset, same_data_as.ood_images, same_data_as.seen_before
    else:
        runs = [path, *(path.parent.glob(f"{path.name}-*") if numbered else ())]
        stored = [*stored, *(each for run in runs for each in workdir.trained_on(run))]
        dataset, ood = _read_data(config, dataset, parts, path, [*stored, *parts.trained_on])
        dataset, seen = _without_seen(dataset, freeze(config).data, parts, runs)
    sets = same_data_as.ood_sets if same_data_as else ood_sets.load(freeze(config).data, dataset)
    shape = (len(dataset.train), *dataset.image_shape)
    hands_over = hands_over and is_asked_for(config) and is_scarce(config, shape)
    if hands_over and (ours := handed_over(config)) is not config:
        config = ours.lock()
        _logger.info("With %d training images, recommended trains as %s.", shape[0], config.method)
    settings = freeze(config)
    decisions.request_of(settings, dataset.class_names)
    inputs = representation_for(settings).inputs(parts, dataset)
    inputs = parts.weights.normalising(inputs) if parts.weights else inputs
    if same_data_as:
        facts = same_data_as.record["dataset"] | {"inputs": dataclasses.asdict(inputs)}
        record = same_data_as.record | {"config": config.to_dict(), "dataset": facts}
    else:
        record = workdir.describe(config, dataset, inputs, "" if ood is None else _fingerprint(ood))
        if sets:
            record["dataset"]["fingerprints"]["ood_sets"] = {n: _fingerprint(sets[n]) for n in sets}
    record["parts"] = parts.entries
    record |= {"effort": begun["effort"]} if "effort" in begun else {}
    path = workdir.numbered(path, record) if numbered else path
    workdir.check_data_matches(path, record)
    earlier = workdir.read_record(path) if workdir.trained_on(path) else None
    record = unlabelled.recorded(record, dataset, earlier)
    features = same_data_as.features if same_data_as else None
    plan = plan_on(config, path, dataset, parts, record, ood, features)
    remake = functools.partial(make_plan, folder=path, dataset=given, stored=stored)
    plan = dataclasses.replace(plan, seen_before=seen, remake=remake, ood_sets=sets)
    parts.check(settings, plan.model)
    for phase in plan.phases:
        PHASES[phase].check(plan)
    if parts.weights:
        parts.weights.weights_for(plan.model, dataset.class_names)
        if "teacher" in plan.phases and plan.model.views > 1:
            raise UserError("Teachers are single networks, and cannot start from a BatchEnsemble.")
    return plan


def plan_on(
    config: ConfigDict,
    path: epath.Path,
    dataset: data.Dataset,
    parts: Parts,
    record: identity.Record,
    ood: Pixels | None = None,
    features: Features | None = None,
) -> Plan:
    """The plan that a record describes, without checks. `features` are another plan's, to share."""
    settings, facts = freeze(config), record["dataset"]
    kind, labelled = representation_for(settings), len(dataset.train) + len(dataset.validation)
    whole = parts.model(settings, Inputs(**facts["inputs"]), labelled)
    model = kind.learners_part(unlabelled.with_places(whole, record))
    dataset = kind.framed(dataset, data.Preprocessing.from_dict(facts["preprocessing"]))
    if settings.data.find_shots:
        dataset = shots.with_shots(dataset, settings.data.cache_dir)
    representation = kind.on(dataset, settings, parts, features)
    chosen = (representation.features, representation, learner_for(settings))
    return Plan(config, path, dataset, ood, model, record, parts, *chosen)


def _fingerprint(images: Pixels) -> str:
    return data.Split(images, np.zeros(len(images))).fingerprint()


def _read_data(
    config: ConfigDict,
    dataset: data.Dataset | None,
    parts: Parts,
    run: epath.Path,
    stored: list[str],
) -> tuple[data.Dataset, Pixels | None]:
    """The data set, unless it is given, and the out-of-distribution images."""
    if config.runtime.needs_accelerator and devices.on_cpu():
        _logger.warning(
            "This config has the papers' sizes, and there is no GPU or TPU here: a whole run would "
            "take weeks or months. For a run of minutes, use --config=configs/small.py with "
            "--config.data.source=YOUR_DATA."
        )
    settings = freeze(config)
    framing = representation_for(settings).framing(settings, parts, run)
    if dataset is not None:
        config.data.source = ""
        dataset = as_stored(
            dataset, stored, lambda d: backbone.reframed(d, framing) if framing else d
        )
    elif settings.data.source:
        dataset = data.load(settings.data, framing, stored)
    else:
        raise UserError(
            "This config needs data. Add --config.data.source= with class folders, a CSV, "
            "an .npz file, IDX files or tfds:NAME."
        )
    ood = data.load_ood(settings.data, dataset)
    shift.check_source(settings.shift, dataset, settings.data.tfds_dir)
    return dataset, ood


def _without_seen(
    dataset: data.Dataset, config: DataSettings, parts: Parts, runs: list[epath.Path]
) -> tuple[data.Dataset, np.ndarray]:
    """A run that began with these very splits keeps them, as an earlier release's may have."""
    if not parts.weights:
        return dataset, np.zeros(0, np.uint64)
    for run in filter(workdir.trained_on, runs):
        if not image_list.differing(workdir.read_record(run), dataset):
            return dataset, starting_weights.seen_at(run / starting_weights.SEEN)
    seen = seen_images.find(parts.weights, dataset, config)
    rest = seen_images.without(dataset, seen, config.cache_dir)
    for warning in rest.warnings[len(dataset.warnings) :]:
        _logger.warning("%s", warning)
    return rest, seen


__getattr__ = former_names(__name__, {"teacher_recipe": "runs.phases.teachers:recipe"})
