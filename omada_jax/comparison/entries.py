"""The rows of a comparison, such as `mixup+ensemble=batch+mixup.alpha=1`, and their runs."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from omada_jax.config.checks import check_config
from omada_jax.config.defaults import default_config, freeze
from omada_jax.config.loading import load_config, set_value, split_spec
from omada_jax.data import ood_sets
from omada_jax.errors import UserError
from omada_jax.methods import find_method, fits_head
from omada_jax.networks.backbones import Backbone
from omada_jax.runs.identity import LOCATIONS, digest
from omada_jax.runs.parts import Parts


@dataclasses.dataclass(frozen=True)
class Job:
    """One run. Equal configs get equal names, so rows and comparisons share their runs."""

    config: ConfigDict
    parts: Parts = dataclasses.field(default_factory=Parts, compare=False)

    def __repr__(self) -> str:
        return f"Job({self.name})"

    @functools.cached_property
    def name(self) -> str:
        ensemble = self.config.ensemble
        kind = "" if ensemble.kind == "none" else f"-{ensemble.kind}"
        member = f"-member{ensemble.first_member}" if ensemble.first_member else ""
        settings = digest(self.config, self.parts.contents)
        return f"{self.config.method}{kind}-seed{self.config.seed}{member}-{settings}"

    def without_locations(self) -> "Job":
        names = ood_sets.without_sources(freeze(self.config).data)
        return self.changed(dict.fromkeys(LOCATIONS, "") | {ood_sets.KEY: names})

    def changed(self, values: Mapping[str, Any]) -> "Job":
        config = copy.deepcopy(self.config)
        for key, value in values.items():
            set_value(config, key, value)
        return Job(config, self.parts)

    def members(self) -> list["Job"]:
        """The single runs that a deep ensemble consists of, if they can be trained apart."""
        ensemble = self.config.ensemble
        if ensemble.kind != "deep" or self.config.camixup.gate_on == "ensemble":
            return []
        jobs = []
        for member in range(ensemble.first_member, ensemble.first_member + ensemble.size):
            config = copy.deepcopy(self.config)
            config.ensemble.update(kind="none", first_member=member)
            jobs.append(_job(config, self.parts))
        # Alone, such a member would get the kernel head.
        return [] if fits_head(freeze(jobs[0].config)) else jobs


def _job(config: ConfigDict, parts: Parts) -> Job:
    if config.ensemble.kind == "none":
        # It has no effect here, and would keep a single run from matching an ensemble's member.
        config.ensemble.size = default_config().ensemble.size
    if not parts.code and find_method(config.method).build.__module__.startswith("omada_jax."):
        config.own = ConfigDict()  # Nothing reads them, so changing them trains nothing again.
    return Job(config, parts)


def jobs_for(
    spec: str, overrides: Mapping[str, Any], methods: Sequence[str], seeds: int
) -> dict[str, list[Job]]:
    """Each row's runs, for `seeds` seeds from the config's own. Every config is checked."""
    if seeds < 1:
        raise UserError(f"--seeds must be 1 or more, not {seeds}.")
    if not methods or len(set(methods)) < len(methods):
        raise UserError("--methods needs one or more methods, each given once: base,mixup,omada.")
    if "method" in overrides:
        raise UserError("Name the methods with --methods, not --config.method.")
    name, choices = split_spec(spec)
    shared = [part for part in choices.split(",") if "=" in part]
    rows = {}
    backbones: dict[str, Backbone | None] = {}
    for entry in methods:
        method, *pairs = entry.split("+")
        if not method or "=" in method:
            raise UserError(
                f"{entry!r} does not start with a method. Commas part the rows, and + joins a "
                "row's settings: --methods base,mixup+ensemble=batch+mixup.alpha=1."
            )
        keys = [pair for pair in pairs if "." in pair.partition("=")[0]]
        own = ",".join([method, *shared, *(pair for pair in pairs if pair not in keys)])
        settings = {**overrides, **dict(pair.partition("=")[::2] for pair in keys)}
        config = load_config(f"{name}:{own}", settings)
        check_config(config)
        parts = Parts.of(config, backbone=backbones.get(config.model.backbone))
        backbones[config.model.backbone] = parts.backbone
        rows[entry] = [_job(_with_seed(config, config.seed + n), parts) for n in range(seeds)]
    return rows


def _with_seed(config: ConfigDict, seed: int) -> ConfigDict:
    config = copy.deepcopy(config)
    config.seed = seed
    return config
