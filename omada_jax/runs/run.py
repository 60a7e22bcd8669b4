"""A run's folder, opened for use: its metrics, classifier, generator, set and data."""

import contextlib
import functools
import logging
import os
from typing import Any, Literal

from etils import epath

from omada_jax import data
from omada_jax.classifier import task
from omada_jax.classifier.model import Inputs
from omada_jax.classifier.trained import Classifier
from omada_jax.config.defaults import freeze
from omada_jax.config.loading import with_defaults
from omada_jax.data.loading import as_stored
from omada_jax.data.quality.copies import Copies
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.fitting import fit
from omada_jax.decision.stored import read as read_decision
from omada_jax.errors import UserError, unknown_choice
from omada_jax.evaluation import Predictions
from omada_jax.omada.attack.decoded_images import decoded, from_prior
from omada_jax.omada.attack.explore import Explorer
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.generator.networks import Architecture
from omada_jax.omada.generator.trained import Generator
from omada_jax.reports.terminal import summary_table
from omada_jax.runs import (
    decisions,
    frozen_default,
    generator_weights,
    image_list,
    posteriors,
    seen_images,
    starting_weights,
    unlabelled,
    workdir,
)
from omada_jax.runs.parts import Parts
from omada_jax.runs.plan import Plan, plan_on
from omada_jax.runs.representations import own_latents
from omada_jax.runs.representations.choice import representation_for
from omada_jax.settings import Settings
from omada_jax.storage import artefacts, files

_logger = logging.getLogger(__name__)


class Run:
    """A run's folder. This only reads it, so it can open a run that is still training."""

    def __init__(self, folder: epath.PathLike):
        self.workdir = files.absolute(folder)
        self._record = workdir.read_record(self.workdir)
        self.config = with_defaults(self._record["config"]).lock()
        self.class_names = tuple(self._record["dataset"]["class_names"])
        self.preprocessing = data.Preprocessing.from_dict(self._record["dataset"]["preprocessing"])
        self._inputs = Inputs(**self._record["dataset"]["inputs"])
        self._kind = representation_for(freeze(self.config))

    def __repr__(self) -> str:
        config, dataset = self.config, self._record["dataset"]["name"]
        network = config.model.backbone or config.model.net
        title = f"Run {self.workdir}: {self.kept_settings.method} with {network} on {dataset}"
        if not (self.workdir / "metrics.json").exists():
            return f"{title}, not finished"
        return f"{title}\n{summary_table('', self.metrics)}"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        if not (self.workdir / "metrics.json").exists():
            raise UserError(f"{self.workdir} has not finished. Run its command again to resume.")
        try:
            return files.read_json(self.workdir / "metrics.json")
        except UserError as error:
            raise UserError(f"{error}. Run the run's command again to make it anew.") from error

    @property
    def kept_settings(self) -> Settings:
        """Those of its classifier: the frozen default's, if fine-tuning did not beat that."""
        return freeze(with_defaults(frozen_default.kept(self.workdir, self._record)[1]["config"]))

    def predictions(self, split: Literal["test", "validation", "ood"] = "test") -> Predictions:
        """Each member's stored logits, without the temperature."""
        stored = {path.stem: path for path in sorted(self.workdir.glob("predictions/*.npz"))}
        if self.metrics and split not in stored:
            raise unknown_choice("split", split, stored)
        try:
            arrays = files.read_arrays(stored[split])
        except files.UNREADABLE as error:
            raise UserError(
                f"{stored[split]} is damaged. Run its command again to make it anew."
            ) from error
        return Predictions(
            arrays["logits"], arrays.get("labels"), soft_labels=arrays.get("soft_labels")
        ).grouped(arrays.get("groups"))

    def classifier(
        self, checkpoint: Literal["best", "last"] | None = None, decides: bool = False
    ) -> Classifier:
        """By default, the weights, temperature and decision that the run's metrics describe.

        The other checkpoint comes with a temperature of 1, until it is calibrated. A damaged
        decision is left out with a warning, unless the classifier `decides`.
        """
        settings = self.kept_settings
        used = settings.train.checkpoint
        which = checkpoint or used
        if which not in ("best", "last"):
            raise unknown_choice("checkpoint", which, ("best", "last"))
        temperature = self.metrics["temperature"]
        stored = workdir.final_weights(*frozen_default.kept(self.workdir, self._record))
        if stored is None:
            raise UserError(
                f"The final checkpoint of {self.workdir} is missing or damaged. Run its command "
                "again to make it anew."
            )
        parts = Parts.network_of(self.workdir, self._record)
        counts = self._record["dataset"]["counts"]
        model = parts.model(settings, self._inputs, counts["train"] + counts["validation"])
        model = unlabelled.with_places(model, self._record)
        copies = [files.flatten(c) for c in task.weights_in(files.unflatten(stored.arrays), which)]
        rest = representation_for(settings).whole_weights(model, parts)
        copies = posteriors.added(self.workdir, model, [rest | own for own in copies], which)
        classifier = Classifier(model, model.restore(copies), self.preprocessing, self.class_names)
        classifier.cache_dir = self.config.data.cache_dir
        if which == used:
            classifier.temperature = temperature
            if "decision" in self.metrics:
                classifier.decision, classifier.reference = read_decision(
                    self.workdir.joinpath, self.class_names, required=decides
                )
        return classifier

    def deciding_classifier(self) -> Classifier:
        """As `classifier`. A run from before there were decisions gets one, in memory."""
        if (classifier := self.classifier(decides=True)).decision:
            return classifier
        settings, held_out = freeze(self.config), self.predictions("validation")
        source = self._record["dataset"]["source"]
        # Without its images it has no familiarity. A TFDS set might have to be downloaded again.
        with contextlib.suppress(UserError):
            if source == "digits" or os.path.exists(source):
                dataset = self.dataset()
                decider = decisions.Decider(
                    settings,
                    classifier.model,
                    dataset,
                    classifier.describe,
                    Copies.of(dataset, settings.data.cache_dir),
                )
                classifier.decision, classifier.reference = decider.fit(held_out)
                return classifier
        request = decisions.request_of(settings, self.class_names)
        classifier.decision = fit(log_probabilities(held_out), held_out.drawn_labels(), request)
        return classifier

    def generator(self, checkpoint: Literal["best", "last"] | None = None) -> Generator:
        """By default, the weights that make the run's set. It need not have finished training."""
        self._kind.latent_space.require_generator()
        if self.config.attack.set:
            raise UserError(f"{self.workdir} has no generator: its samples are from attack.set.")
        which = checkpoint or self.config.attack.generator
        if which not in generator_weights.CHECKPOINTS:
            raise unknown_choice("checkpoint", which, generator_weights.CHECKPOINTS)
        is_done = any(self.workdir.glob("artefacts/generator-*/manifest.json"))
        weights = None if is_done else generator_weights.so_far(self.workdir, which)
        if not weights:
            stored = self._artefact("generator", "generator")
            weights = generator_weights.chosen(stored.arrays, which)
        if self.config.generator.own:
            return own_latents.reopened(self.workdir, self._record, weights)
        shape = Architecture.from_config(
            freeze(self.config).generator, tuple(self._inputs.image_shape), self._inputs.num_classes
        )
        return Generator(shape, files.unflatten(weights))

    def omada_set(self) -> OmadaSet:
        """The `images` and `soft_labels` that OMADA added to training."""
        return OmadaSet(**self._artefact("set", "OMADA set").arrays)

    def dataset(self, source: epath.PathLike | None = None) -> data.Dataset:
        """The run's splits, read again. Give `source` if the data has moved."""
        settings = self.config.data.to_dict() | self._record["dataset"].get("paths", {})
        settings["source"] = os.fspath(source or "") or self._record["dataset"]["source"]
        if not settings["source"]:
            raise UserError(f"{self.workdir} was trained on arrays from Python. Use those again.")
        framing = (lambda _: self.preprocessing) if self._kind.is_for_photos else None
        dataset = data.load(settings, framing, workdir.trained_on(self.workdir))
        dataset = self._without_seen(dataset)
        image_list.check_unchanged(self.workdir, self._record, dataset)
        return dataset

    def explorer(self, source: epath.PathLike | None = None) -> Explorer:
        """On its generator so far. Decoded images stand in for data that cannot be read here."""
        generator, attack = self.generator(), self.config.attack
        try:
            dataset = self.dataset(source)
        except UserError as error:
            if source:
                raise
            _logger.warning("Decoded images stand in for the run's data. %s", error)
            (codes, labels), name = from_prior(generator), self._record["dataset"]["name"]
            dataset = decoded(generator, codes, labels, name, self.class_names, self.preprocessing)
        return Explorer(generator, dataset, attack.steps, attack.step_size)

    def plan(self, dataset: data.Dataset | None = None) -> Plan:
        """The run's plan, on its own copies of its network's weights."""
        config = with_defaults(self.config)
        parts = Parts.network_of(self.workdir, self._record)
        if dataset:
            framed = functools.partial(self._kind.framed, seen=self.preprocessing)
            stored = workdir.trained_on(self.workdir)
            dataset = self._without_seen(as_stored(dataset, stored, framed))
        plan = plan_on(config, self.workdir, dataset or self.dataset(), parts, self._record)
        if plan.dataset.train.fingerprint() not in workdir.trained_on(self.workdir):
            raise UserError(f"These are not the images that {self.workdir} saw.")
        return plan

    def _without_seen(self, dataset: data.Dataset) -> data.Dataset:
        seen = starting_weights.seen_at(self.workdir / starting_weights.SEEN)
        return seen_images.without(dataset, seen, self.config.data.cache_dir)

    def _artefact(self, kind: str, description: str) -> artefacts.Artefact:
        manifests = sorted(self.workdir.glob(f"artefacts/{kind}-*/manifest.json"))
        if not manifests:
            raise UserError(
                f"{self.workdir} has no {description}. Only OMADA methods make one, and this "
                f"run's method is {self.config.method}; or else it has not come that far."
            )
        for manifest in manifests[1:]:  # One that was damaged has been made again beside it.
            with contextlib.suppress(UserError):
                return artefacts.read(manifest.parent)
        return artefacts.read(manifests[0].parent)
