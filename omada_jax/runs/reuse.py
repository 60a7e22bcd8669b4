"""Finding work that is already done, in a run's folder or in the folders beside it."""

import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from omada_jax.config.loading import with_defaults
from omada_jax.config.older_defaults import as_begun
from omada_jax.errors import Busy, UserError
from omada_jax.methods import BASELINE, find_method
from omada_jax.runs import continuing, generator_weights, identity
from omada_jax.runs.workdir import final_weights, is_held, lock_together, read_record
from omada_jax.runtime import devices, loop
from omada_jax.storage import artefacts, checkpoints, files

_logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_TRIES = 4


def copies(workdir: epath.Path, phase: str, recipe: dict[str, Any]) -> Iterator[epath.Path]:
    """Finished artefacts for a recipe: this run's own, then those of the runs beside it."""
    for run in (workdir, *artefacts.neighbours(workdir)):
        yield from copies_in(run, phase, recipe)


def copies_in(run: epath.Path, phase: str, recipe: dict[str, Any]) -> Iterator[epath.Path]:
    with contextlib.suppress(UserError, OSError):
        for manifest in sorted(run.glob(f"artefacts/{phase}-*/manifest.json")):
            if manifest.parent.name == artefacts.name_for(phase, recipe) or (
                _migrated_recipe(manifest, phase, run) == recipe
            ):
                yield manifest.parent


def _migrated_recipe(manifest: epath.Path, phase: str, run: epath.Path) -> dict[str, Any] | None:
    """Release 0.1.0 named artefacts by other rules. Their run's record says what they are."""
    stored = files.read_json(manifest).get("recipe", {})
    if "after" in stored:
        return None
    member = {"member": stored["member"]} if "member" in stored else {}
    return identity.recipe(phase, read_record(run)) | member


def note_if_made(workdir: epath.Path, phase: str, recipe: dict[str, Any]) -> str:
    """For the phase's row of the plan."""
    return " (already made)" if any(copies(workdir, phase, recipe)) else ""


def obtain(
    workdir: epath.Path, phase: str, recipe: dict[str, Any], make: Callable[[], artefacts.Artefact]
) -> artefacts.Artefact:
    """Of the runs side by side that lack it, one makes it and the others wait."""

    def go_on() -> artefacts.Artefact:
        _take_over(workdir, phase, recipe)
        return make()

    with _one_at_a_time(workdir, phase, recipe):
        return artefacts.obtain(workdir, phase, recipe, go_on, copies(workdir, phase, recipe))


@contextlib.contextmanager
def _one_at_a_time(workdir: epath.Path, phase: str, recipe: dict[str, Any]) -> Iterator[None]:
    """Each run locks a folder of its own and then looks at the others'. Two that meet step back.

    Their common parent is not ours to write in.
    """
    lock = f".locks/{artefacts.name_for(phase, recipe)}"
    makers: list[epath.Path | None] = []
    with contextlib.ExitStack() as held:
        while devices.any_host(not any(copies(workdir, phase, recipe)))[0]:
            with contextlib.suppress(Busy):  # A neighbour is looking at it.
                held.enter_context(lock_together(workdir / lock))
                beside = artefacts.neighbours(workdir) if devices.is_main_host() else []
                maker = next((run for run in beside if is_held(run / lock)), None)
                if not devices.any_host(maker is not None)[0] or not files.is_local(workdir):
                    break
                if maker and makers.count(maker) == 1:
                    _logger.info("Waiting for the %s that is being made in %s.", phase, maker)
                makers.append(maker)
            held.close()
            time.sleep(random.SystemRandom().uniform(0, _SECONDS_BETWEEN_TRIES))
        yield


def _take_over(workdir: epath.Path, phase: str, recipe: dict[str, Any]) -> None:
    """Copies the checkpoint of a run beside this one that stopped further into the same work."""
    # Without locks that run may be training still, and the hosts could read different steps.
    if phase == "set" or (jax.process_count() > 1 and not files.is_local(workdir)):
        return
    member = {"member": recipe["member"]} if "member" in recipe else {}

    def directory(run: epath.Path) -> epath.Path:
        if member:
            return loop.checkpoint_dir(run / "teachers" / str(recipe["member"]), "classifier")
        return loop.checkpoint_dir(run, phase)

    for run in artefacts.neighbours(workdir):
        theirs = None
        with contextlib.suppress(UserError, OSError):
            if directory(run).exists() and continuing.leads_to(
                identity.recipe(phase, read_record(run)) | member,
                recipe,
                checkpoints.latest_step(directory(run)),
            ):
                theirs = checkpoints.read_latest(directory(run))
        own = theirs and checkpoints.read_latest(directory(workdir))
        if theirs and theirs.step > (own.step if own else 0):
            _logger.info("Taking over the %s that %s began.", phase, run)
            if phase == "generator" and devices.is_main_host():
                generator_weights.copy_best(run, workdir, theirs.step)
            checkpoints.write(directory(workdir), theirs)


def trained_beside(
    workdir: epath.Path, is_wanted: Callable[[dict[str, Any]], bool]
) -> checkpoints.Checkpoint | None:
    """The final checkpoint of a run beside this one whose record `is_wanted`."""
    for run in artefacts.neighbours(workdir):
        with contextlib.suppress(UserError, OSError):
            if is_wanted(record := read_record(run)) and (stored := final_weights(run, record)):
                _logger.info("Reusing the classifier of %s.", run)
                return stored
    return None


def trained_alike(workdir: epath.Path, record: identity.Record) -> checkpoints.Checkpoint | None:
    """The final checkpoint of a run beside this one whose classifier is trained the same way."""
    wanted, method = training_digest(record), _trained_as(record)
    return trained_beside(
        workdir, lambda other: _trained_as(other) == method and training_digest(other) == wanted
    )


def _trained_as(record: identity.Record) -> str:
    """Methods that are only settings count as one, so `laplace` takes the network of `std_aug`."""
    method = record["config"]["method"]
    return BASELINE if find_method(method).is_only_settings else method


def training_digest(record: identity.Record) -> str:
    """The recipe is not enough: a researcher's method may read keys of any other phase."""
    record = record | {"config": record["config"] | {"method": _trained_as(record)}}
    settings = _training_settings(record)
    if find_method(record["config"]["method"]).build.__module__.startswith("omada_jax."):
        # So a table's baselines outlast a change to its generator. The recipe covers the others.
        settings = {
            k: v for k, v in settings.items() if not k.startswith(("generator.", "attack."))
        }
    return artefacts.digest({"settings": settings, "recipe": identity.recipe("classifier", record)})


def _training_settings(record: identity.Record) -> dict[str, Any]:
    return identity.training_settings(with_defaults(record["config"]), identity.contents_of(record))


def new_folder(name: str, config: ConfigDict, contents: dict[str, str]) -> epath.Path:
    return files.absolute(f"runs/{name}-{config.method}-{identity.digest(config, contents)}")


def default_folder(name: str, config: ConfigDict, contents: dict[str, str]) -> epath.Path:
    """Under `runs/`, by the settings; or else the run that differs only in its evaluation."""
    folder = new_folder(name, config, contents)
    for run in () if folder.exists() else artefacts.neighbours(folder):
        with contextlib.suppress(UserError, OSError):
            if run.name[:-8] == folder.name[:-8]:
                wanted = as_begun(config, record := read_record(run))
                if _training_settings(record) == identity.training_settings(wanted, contents):
                    return run
    return folder
