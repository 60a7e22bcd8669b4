"""Changing `generator.steps` in a workdir: the generator goes on, and what followed moves aside."""

import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from omada_jax.methods import find_method
from omada_jax.runtime import loop
from omada_jax.settings import GeneratorSettings
from omada_jax.storage import checkpoints, files

_logger = logging.getLogger(__name__)
KEY = "generator.steps"
# What was made from the generator. The metrics come first, since they mark a run as finished.
_FOLLOWING = (
    "metrics.json checks.json pilot.json report.html timing.json history.csv classes.csv "
    "decision.json familiarity.npz predictions figures/*.png checkpoints/classifier "
    "tensorboard/classifier trained artefacts/set-* artefacts/generator-*"
)
# What the earlier run needs besides, to be opened by itself.
_SHARED = "config.json images.json start.npz start_seen.npz"


def is_allowed(workdir: epath.Path, stored: Mapping[str, Any], steps: int) -> bool:
    """Any number of steps that the generator has not yet passed. `stored` is a flat config."""
    if steps == stored[KEY] or stored["model.backbone"] or stored["attack.set"]:
        return False
    if not {"generator", "set"} & set(find_method(stored["method"]).phases):
        return False
    if any(workdir.glob("artefacts/generator-*/manifest.json")):
        return steps > stored[KEY]
    return steps >= checkpoints.latest_step(loop.checkpoint_dir(workdir, "generator"))


def leads_to(begun: Mapping[str, Any], wanted: Mapping[str, Any], step: int) -> bool:
    """Whether training by one recipe, which has reached `step`, is a start on the other."""

    def without_steps(recipe: Mapping[str, Any]) -> dict[str, Any]:
        return {**recipe, "settings": {**recipe["settings"], KEY: None}}

    settings = wanted["settings"]
    # Only the BigBiGAN's learning rate is the same whatever the number of steps.
    is_constant = not {"generator.adversarial", "generator.own", "model.backbone"} & set(settings)
    is_on_the_way = is_constant and step <= settings.get(KEY, GeneratorSettings.steps)
    return begun == wanted or (is_on_the_way and without_steps(begun) == without_steps(wanted))


def make_way(workdir: epath.Path, stored: dict[str, Any], record: Mapping[str, Any]) -> None:
    """If the records differ in those steps, the results so far become a run in a subfolder."""
    before, now = (each["config"]["generator"]["steps"] for each in (stored, record))
    if before == now:
        return
    earlier = workdir / "earlier" / f"generator-{before}-steps"
    following = [path for pattern in _FOLLOWING.split() for path in _found(workdir, pattern)]
    if following:
        _logger.info("The generator goes on. What its %d steps gave moves to %s.", before, earlier)
        shared = [path for name in _SHARED.split() for path in _found(workdir, name)]
        for path in [*shared, *_files_in(workdir / "own_source")]:
            files.write_bytes(earlier / path.relative_to(workdir), path.read_bytes())
    for path in following:
        target = earlier / path.relative_to(workdir)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():  # An earlier move was cut short, and this was made again since.
            target.rmtree()
        path.replace(target)
    # Last, so that a move that is cut short is taken up again.
    stored["config"]["generator"]["steps"] = now
    files.write_json(workdir / "config.json", stored)


def _found(workdir: epath.Path, pattern: str) -> list[epath.Path]:
    if "*" in pattern:
        return sorted(workdir.glob(pattern))
    return [workdir / pattern] if (workdir / pattern).exists() else []


def _files_in(folder: epath.Path) -> list[epath.Path]:
    return [root / name for root, _, names in folder.walk() for name in names]
