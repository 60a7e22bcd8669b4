"""A run's folder: claiming it, and the record of which config, data and code it holds."""

import contextlib
import dataclasses
import importlib.metadata
import itertools
import os
import platform
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

from omada_jax._moved import former_names
from omada_jax.classifier import kernel_task
from omada_jax.classifier.model import Inputs
from omada_jax.classifier.task import final_checkpoint
from omada_jax.config.defaults import freeze
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.data import Dataset
from omada_jax.data.labels import clean_name
from omada_jax.data.sources import several
from omada_jax.data.sources.archives import ungarbled
from omada_jax.data.sources.corrections import is_list, patterns_of
from omada_jax.errors import Busy, UserError
from omada_jax.methods import fits_head
from omada_jax.runs import continuing, identity
from omada_jax.runtime import devices
from omada_jax.storage import checkpoints, files

FORMAT_VERSION = 1
_LIBRARIES = (
    "omada-jax jax jaxlib flax optax orbax-checkpoint tensorflow-datasets ml-collections numpy chex"
)
_OUTPUTS = (
    "metrics.json report.html classes.csv history.csv decision.json checkpoints predictions figures"
)


class OtherRun(UserError):
    """A folder holds a run with other settings, images, code or weights."""


def describe(config: ConfigDict, dataset: Dataset, inputs: Inputs, ood: str) -> dict[str, Any]:
    """The content of `config.json`. `ood` is the fingerprint of that set, if there is one."""
    splits = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    # So that the run can read its data again from any folder.
    paths = {
        key: ",".join(
            os.path.abspath(p) if os.path.isfile(p) and is_list(p) else p
            for p in patterns_of(value)
        )
        for key in ("exclude", "corrections")
        if (value := config.data[key])
    }
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return {
        "format_version": FORMAT_VERSION,
        "config": config.to_dict(),
        "dataset": {
            "name": dataset.name,
            "source": several.absolute(config.data.source) if config.data.source else "",
            **({"paths": paths} if paths else {}),
            "class_names": list(dataset.class_names),
            "counts": {name: len(split) for name, split in splits.items()},
            "fingerprints": {name: s.fingerprint() for name, s in splits.items()} | {"ood": ood},
            "preprocessing": dataset.preprocessing.to_dict(),
            "inputs": dataclasses.asdict(inputs),
        },
        "versions": versions,
    }


def read_record(workdir: epath.Path) -> dict[str, Any]:
    path = workdir / "config.json"
    if not path.exists():
        raise UserError(f"{workdir} is not a run's folder: it has no config.json.")
    record = files.read_json(path)
    if not isinstance(record, dict) or not {"format_version", "config", "dataset"} <= set(record):
        raise UserError(f"{path} was not written by omada-jax. Choose another folder.")
    files.check_format(record["format_version"], FORMAT_VERSION, path)
    return record


def trained_on(workdir: epath.Path) -> list[str]:
    """The fingerprint of its training split, if the folder holds a run."""
    is_run = (workdir / "config.json").exists()
    return [read_record(workdir)["dataset"]["fingerprints"]["train"]] if is_run else []


def check_config_matches(workdir: epath.Path, config: ConfigDict) -> None:
    """Refuses a folder that holds anything but this run. Changes nothing."""
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"{workdir} is a file. Give --workdir a folder.")
    if not (workdir / "config.json").exists():
        in_the_way = [name for name in _OUTPUTS.split() if (workdir / name).exists()]
        if in_the_way:
            raise UserError(
                f"{workdir} is not a run's folder, and a run would overwrite its "
                f"{', '.join(in_the_way)}. Choose another --workdir."
            )
        return
    stored, given = flatten(with_defaults(read_record(workdir)["config"])), flatten(config)
    if continuing.is_allowed(workdir, stored, given[continuing.KEY]):
        stored[continuing.KEY] = given[continuing.KEY]
    _refuse_differences(
        workdir,
        [
            f"{key}: {stored.get(key)!r} there, {given.get(key)!r} now"
            for key in stored | given
            if given.get(key) != stored.get(key) and not _may_differ(key)
        ],
    )


def _may_differ(key: str) -> bool:
    by_content = key in (*identity.LOCATIONS, "model.init_from", "model.backbone", "attack.set")
    return by_content or identity.only_evaluates(key) or key.startswith("runtime.")


def check_data_matches(workdir: epath.Path, record: dict[str, Any]) -> None:
    """Refuses a folder that was trained with other images, code or starting weights."""
    if not (workdir / "config.json").exists():
        return
    stored, differences = read_record(workdir), []
    for split in ("train", "validation", "test"):
        if record["dataset"]["fingerprints"][split] != stored["dataset"]["fingerprints"][split]:
            there, now = (each["config"]["data"]["source"] for each in (stored, record))
            differences.append(f"data.source: the {split} images of {there!r} there, {now!r} now")
    before, after = identity.contents_of(stored), identity.contents_of(record)
    changed = (key for key in before | after if before.get(key) != after.get(key))
    for key in itertools.filterfalse(identity.only_evaluates, changed):
        there, now = (flatten(each["config"]).get(key, "") for each in (stored, record))
        change = f"{now} has changed since" if there == now else f"{there!r} there, {now!r} now"
        differences.append(f"{key}: {change}")
    names = stored["dataset"]["class_names"]  # Release 0.3.0 garbled those from some zip files.
    if record["dataset"]["class_names"] not in (names, [clean_name(ungarbled(n)) for n in names]):
        differences.append("the names of the classes")
    _refuse_differences(workdir, differences)


def numbered(workdir: epath.Path, record: dict[str, Any]) -> epath.Path:
    """The first of NAME, NAME-2 and so on that is new or holds these very images."""
    for number in itertools.count(1):
        path = workdir.with_name(f"{workdir.name}-{number}") if number > 1 else workdir
        with contextlib.suppress(OtherRun):
            check_data_matches(path, record)
            break
    return path


def was_evaluated_otherwise(workdir: epath.Path, record: dict[str, Any]) -> bool:
    if not (workdir / "config.json").exists():
        return False
    stored = read_record(workdir)
    return identity.recipe("evaluation", stored) != identity.recipe("evaluation", record)


def _refuse_differences(workdir: epath.Path, differences: list[str]) -> None:
    if differences:
        listed = "".join(f"  {line}\n" for line in differences)
        raise OtherRun(
            f"{workdir} holds a run with a different config:\n{listed}"
            "Choose another --workdir, or give the same settings to resume."
        )


@contextlib.contextmanager
def lock(folder: epath.Path) -> Iterator[None]:
    """Holds a folder, which the system frees even if the process is killed. Buckets cannot lock."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        if files.is_local(folder):
            try:
                held.enter_context(filelock.FileLock(str(folder / ".lock"), timeout=0))
            except filelock.Timeout:
                raise Busy(
                    f"Another run is using {folder}. Wait for it, or choose another --workdir."
                ) from None
        yield


def check_free(folder: epath.Path) -> None:
    if folder.exists():
        with lock(folder):
            pass


def is_held(folder: epath.Path) -> bool:
    """Whether a living process holds it."""
    try:
        if files.is_local(folder) and (folder / ".lock").exists():
            check_free(folder)
    except Busy:
        return True
    except OSError:  # Another user's folder, say.
        pass
    return False


@contextlib.contextmanager
def lock_together(folder: epath.Path) -> Iterator[None]:
    """The main host holds the folder, or else every host raises `Busy`."""
    with contextlib.ExitStack() as held:
        is_busy = False
        if devices.is_main_host() and files.is_local(folder):
            try:
                held.enter_context(lock(folder))
            except Busy:
                is_busy = True
        if devices.any_host(is_busy)[0]:
            raise Busy(f"Another process is using {folder}.")
        yield


@contextlib.contextmanager
def claim(workdir: epath.Path, record: dict[str, Any]) -> Iterator[None]:
    """Holds the folder for one run, and writes its `config.json` if it is new."""
    with lock(workdir) if devices.is_main_host() else contextlib.nullcontext():
        if devices.is_main_host():
            # Again under the lock, since another run may have come and gone meanwhile.
            check_config_matches(workdir, with_defaults(record["config"]))
            check_data_matches(workdir, record)
            if not (workdir / "config.json").exists():
                files.write_json(workdir / "config.json", record)
            continuing.make_way(workdir, read_record(workdir), record)
        devices.wait_for_hosts("workdir claimed")
        yield


def final_weights(run: epath.Path, record: dict[str, Any]) -> checkpoints.Checkpoint | None:
    settings = freeze(with_defaults(record["config"]))
    steps = kernel_task.STEPS if fits_head(settings) else 0
    return final_checkpoint(run, settings.train, record["dataset"]["counts"]["train"], steps)


__getattr__ = former_names(
    __name__,
    {
        "LOCATIONS": "runs.identity:LOCATIONS",
        "changed_settings": "runs.identity:changed_settings",
        "digest": "runs.identity:digest",
    },
)
