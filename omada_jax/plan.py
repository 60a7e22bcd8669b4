"""What a config will do, worked out and checked before anything is trained or written."""

import dataclasses
import logging
import os
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from omada_jax import data, shift, workdir
from omada_jax.attack.omada_set import set_size
from omada_jax.classifier.model import Inputs, Model
from omada_jax.config.checks import check_config
from omada_jax.config.defaults import default_config
from omada_jax.config.loading import with_defaults
from omada_jax.errors import UserError
from omada_jax.methods import find_method
from omada_jax.runtime import artefacts, devices, files, host, loop
from omada_jax.runtime.order import steps_per_epoch

_logger = logging.getLogger(__name__)
# Artefacts were named before these keys existed, and keep their names while the keys are unset.
_LATER_KEYS = ("crop", "flip", "images", "teachers")


@dataclasses.dataclass(frozen=True)
class Plan:
    config: ConfigDict
    workdir: epath.Path
    dataset: data.Dataset
    ood_images: np.ndarray | None
    model: Model
    record: dict[str, Any]  # The content of config.json.

    @property
    def sampler(self) -> str | None:
        """The sampler of the OMADA set, or None if the method needs no set."""
        return find_method(self.config.method).sampler

    @property
    def loop_settings(self) -> loop.Settings:
        return loop.Settings(self.workdir, self.config.runtime.checkpoint_seconds)

    @property
    def generator_recipe(self) -> dict[str, Any]:
        return {
            "generator": _hashed(self.config, "generator"),
            "precision": self.config.precision,
            "train": self.record["dataset"]["fingerprints"]["train"],
            "image_shape": self.dataset.image_shape,
            "num_classes": self.dataset.num_classes,
        }

    @property
    def set_recipe(self) -> dict[str, Any]:
        teacher = teacher_recipe(self.record, 0)
        return {
            "generator": artefacts.name_for("generator", self.generator_recipe),
            "attack": _hashed(self.config, "attack"),
            "sampler": self.sampler,
            **({"teacher": teacher} if self.config.attack.teachers else {}),
        }

    def describe(self) -> str:
        config, dataset, train = self.config, self.dataset, self.config.train
        counts = ", ".join(f"{n:,} {name}" for name, n in self.record["dataset"]["counts"].items())
        shape = "×".join(map(str, dataset.image_shape))
        rows = [
            ("workdir", os.fspath(self.workdir)),
            ("devices", f"{devices.describe()}, {devices.compute_dtype(config.precision)}"),
            ("data", f"{dataset.name}: {counts}; {dataset.num_classes} classes of {shape}"),
        ]
        if self.sampler:
            generator = f"{config.generator.steps:,} steps of {config.generator.batch_size} images"
            samples = (
                f"{set_size(config.attack, len(dataset.train)):,} images from paths of "
                f"{config.attack.steps:,} steps, {self.sampler} sampling"
            )
            rows.append(("generator", generator + self._stored("generator", self.generator_recipe)))
            if config.attack.teachers:
                rows.append(("teachers", f"{config.attack.teachers}, each trained as a baseline"))
            rows.append(("attack", samples + self._stored("set", self.set_recipe)))
        ensemble = "" if config.ensemble.kind == "none" else f", {config.ensemble.kind} ensemble"
        crop = " with crop and flip" if config.augment.standard else ""
        steps = steps_per_epoch(len(dataset.train), train.batch_size)
        classifier = (
            f"{config.method}{crop}, {config.model.net}{ensemble}, "
            f"{self.model.count_parameters():,} parameters; "
            f"{train.epochs} epochs of {steps:,} steps of {train.batch_size} images"
        )
        sets = ["test"] + ["out-of-distribution"] * (self.ood_images is not None)
        sets += [f"shift ({config.shift.source})"] * bool(config.shift.source)
        rows += [("classifier", classifier), ("evaluation", ", ".join(sets))]
        return "\n".join(f"{name:<11} {text}" for name, text in rows)

    def _stored(self, kind: str, recipe: dict[str, Any]) -> str:
        found = any(artefacts.copies(self.workdir, artefacts.name_for(kind, recipe)))
        return " (already made)" if found else ""


def _hashed(config: ConfigDict, section: str) -> dict[str, Any]:
    defaults = default_config()[section]
    return {
        key: value
        for key, value in config[section].items()
        if key not in _LATER_KEYS or value != defaults[key]
    }


def teacher_recipe(record: dict[str, Any], member: int) -> dict[str, Any]:
    """All that a plain classifier depends on, from the `config.json` of a run like it."""
    config, fingerprints = with_defaults(record["config"]), record["dataset"]["fingerprints"]
    sections = ("seed", "precision", "model", "train", "augment")
    changed = workdir.changed_settings(config)
    return {
        "settings": {key: changed[key] for key in changed if key.split(".")[0] in sections},
        "member": member,
        "images": [fingerprints["train"], fingerprints["validation"]],
        "num_classes": record["dataset"]["inputs"]["num_classes"],
    }


def make_plan(
    config: ConfigDict,
    folder: epath.PathLike,
    dataset: data.Dataset | None = None,
    same_data_as: Plan | None = None,
) -> Plan:
    """Checks the config, the folder and the data, the quickest first. Writes nothing there.

    `same_data_as` is a plan with equal `data` and `shift` sections, which spares reading them.
    """
    host.keep_freed_memory()
    config, path = with_defaults(config).lock(), files.absolute(folder)
    check_config(config)
    workdir.check_config_matches(path, config)
    if config.runtime.needs_accelerator and devices.on_cpu() and not same_data_as:
        _logger.warning(
            "This config has the papers' sizes, and there is no GPU or TPU here: a whole run would "
            "take weeks or months. For a run of minutes, use --config=configs/small.py with "
            "--config.data.source=YOUR_DATA."
        )
    if same_data_as:
        record = same_data_as.record | {"config": config.to_dict()}
        workdir.check_data_matches(path, record)
        model = Model.from_config(config, same_data_as.model.inputs)
        return dataclasses.replace(
            same_data_as, config=config, workdir=path, model=model, record=record
        )
    if dataset is None:
        if not config.data.source:
            raise UserError(
                "This config needs data. Add --config.data.source= with class folders, a CSV, "
                "an .npz file, IDX files or tfds:NAME."
            )
        dataset = data.load(config.data)
    else:
        config.data.source = ""
    ood = data.load_ood(config.data, dataset)
    shift.check_source(config.shift, dataset, config.data.tfds_dir)
    inputs = Inputs.of(dataset.train.images, dataset.num_classes)
    ood_fingerprint = "" if ood is None else data.Split(ood, np.zeros(len(ood))).fingerprint()
    record = workdir.describe(config, dataset, inputs, ood_fingerprint)
    workdir.check_data_matches(path, record)
    return Plan(config, path, dataset, ood, Model.from_config(config, inputs), record)
