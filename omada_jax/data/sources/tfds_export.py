"""The child process that prepares a TFDS data set and writes its splits as arrays.

This is the only module that imports TFDS and, through it, TensorFlow.
"""

import functools
import importlib.util
import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds
import urllib3
from PIL import Image, ImageOps
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils
from tqdm import tqdm

from omada_jax.data import cache
from omada_jax.data.limits import MAX_CLASSES
from omada_jax.data.source import SPLITS
from omada_jax.data.sources.tfds_source import (
    FAILURE,
    MANIFEST,
    PREFIX,
    UNAVAILABLE_STATUS,
    array_paths,
)
from omada_jax.errors import Unavailable, UserError, unknown_choice

_CONNECT_SECONDS = 4
_SILENCE_SECONDS = 20
_SECONDS_BEFORE_RETRIES = (0.5, 2, 4)
_NETWORK_ERRORS = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    tfds.download.DownloadError,
)
_RECORDS_PER_READ = 1024
_SQUARE = (256, 256)  # For images that differ in size, as the textures of DTD do.
_USUAL = ("cifar10", "cifar100", "svhn_cropped", "mnist", "fashion_mnist")
_INSTALL = "pip install 'omada-jax[tfds]'"
_LOCAL = "set data.source to local data: class folders, a CSV, an .npz file or IDX files."


def main(name: str, tfds_dir: str, own_dir: str, out: str, *splits: str) -> int:
    """Exports to `out`, and leaves either a manifest there or a message for the user."""
    logging.getLogger("absl").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    _limit_network()
    try:
        _export(name, _prepared(name, tfds_dir, own_dir, splits), splits, Path(out))
    except UserError as error:
        Path(out, FAILURE).write_text(str(error), "utf-8")
        return UNAVAILABLE_STATUS if isinstance(error, Unavailable) else 1
    return 0


def _limit_network() -> None:
    """TFDS has no settings for these: offline, it retries for minutes or waits for ever."""
    gcs_utils._is_gcs_disabled = True
    downloader.MAX_RETRIES = 0
    requests.Session.get = functools.partialmethod(  # type: ignore[method-assign, assignment]
        requests.Session.get, timeout=(_CONNECT_SECONDS, _SILENCE_SECONDS)
    )


def _prepared(name: str, tfds_dir: str, own_dir: str, splits: Sequence[str]) -> Any:
    builder = _builder(name, tfds_dir or None)
    if not builder.is_prepared() and not tfds_dir:
        # ArrayRecord files in TFDS's own folder would break the user's later `tfds.load`.
        builder = _builder(name, own_dir)
    _check_features(name, builder.info.features, is_trained_on=tuple(splits) == SPLITS)
    downloads, urls = f"{builder.data_dir_root}/downloads", list(builder.url_infos or ())
    if not builder.is_prepared() and builder.name == "svhn_cropped":
        # TFDS would fetch all of it, and 1.3 of its 1.6 GB are the `extra` split. A part is kept
        # in our own folder, where nobody takes it for the whole.
        wanted = sorted({split.partition("[")[0] for split in splits})
        urls = [url for url in urls if url.rpartition("/")[2].partition("_")[0] in wanted] or urls
        builder = _builder(name, f"{own_dir}/{'-'.join(wanted)}")
        builder._split_generators = functools.partial(_svhn_splits, builder, urls)
    return builder if builder.is_prepared() else _downloaded(name, builder, urls, downloads)


def _svhn_splits(builder: Any, urls: list[str], dl_manager: Any) -> dict[str, Any]:
    files = dl_manager.download({url.rpartition("/")[2].partition("_")[0]: url for url in urls})
    return {split: builder._generate_examples(f"{split}_", path) for split, path in files.items()}


def _downloaded(name: str, builder: Any, addresses: list[str], downloads: str) -> Any:
    urls = "".join(f"  {url}\n" for url in addresses)
    if not _is_installed("tensorflow"):
        raise UserError(
            f"Could not download and prepare {PREFIX}{name}: that needs TensorFlow, once.\n{urls}"
            f"Run {_INSTALL}, or set data.tfds_dir to a prepared copy,\nor {_LOCAL}"
        )
    try:
        _download_and_prepare(builder, downloads)
    except _NETWORK_ERRORS as error:
        raise Unavailable(
            f"Could not download {PREFIX}{name} ({_root_cause(error)}):\n{urls}"
            f"Fetch that elsewhere and put it in {downloads}/manual,\n"
            f"or set data.tfds_dir to a prepared copy,\nor {_LOCAL}"
        ) from error
    except Exception as error:  # Each builder fails in its own way.
        raise UserError(
            f"TFDS could not prepare {PREFIX}{name}: {str(error).strip()[:500]}\n"
            f"Remove any damaged download from {downloads},\nor {_LOCAL}"
        ) from error
    return builder


def _download_and_prepare(builder: Any, downloads: str) -> None:
    """TFDS's own retries do not cover a connection that breaks in the middle of a file."""
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    # TFDS installs array_record on Linux only. TensorFlow, which is here, reads the other format.
    file_format = "array_record" if _is_installed("array_record") else "tfrecord"
    for pause in (*_SECONDS_BEFORE_RETRIES, None):
        try:
            return builder.download_and_prepare(
                file_format=file_format, download_dir=downloads, download_config=config
            )
        except _NETWORK_ERRORS:
            if pause is None:
                raise
            time.sleep(pause)


def _builder(name: str, data_dir: str | None) -> Any:
    family, _, variant = name.partition(":")[0].partition("/")
    try:
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.DatasetNotFoundError as error:
        unknown = unknown_choice("TFDS data set", family, _USUAL)
        raise UserError(f"{unknown}, or another from the TFDS catalogue") from error
    except (ValueError, AssertionError) as error:
        what = "variant" if variant else "name"
        raise UserError(
            f"TFDS does not accept {name!r}: {str(error).strip()[:500]}\nCorrect the {what}."
        ) from error


def _check_features(name: str, features: Any, is_trained_on: bool) -> None:
    """Refuses a data set that is of no use before it is downloaded."""
    image, label = map(dict(features.items()).get, ("image", "label"))
    if not (
        isinstance(image, tfds.features.Image)
        and isinstance(label, tfds.features.ClassLabel)
        and None not in (image.shape if is_trained_on else image.shape[2:])
        and image.np_dtype == np.uint8
        and (label.num_classes or 0) <= MAX_CLASSES
    ):
        raise UserError(
            f"{PREFIX}{name} does not have an 8-bit `image` of one size and a `label` of up to "
            f"{MAX_CLASSES:,} classes.\nChoose another, or save its images in class folders."
        )


def _export(name: str, builder: Any, wanted: Sequence[str], out: Path) -> None:
    info = builder.info
    splits = [split for split in wanted if split.partition("[")[0] in info.splits]
    if not splits:
        raise unknown_choice(f"split of {PREFIX}{name}", wanted[0], info.splits)
    shape = info.features["image"].shape
    shape = (*_SQUARE, shape[2]) if None in shape else shape
    for split in splits:
        count = info.splits[split].num_examples
        images_path, labels_path = array_paths(out, split)
        with (
            cache.writing(images_path, (count, *shape)) as images,
            cache.writing(labels_path, (count,), np.int32) as labels,
        ):
            examples = _examples(builder, split)
            bar = tqdm(examples, f"Reading {split}", count, leave=False, delay=1, disable=None)
            for row, example in zip(range(count), bar, strict=True):
                images[row], labels[row] = _fitted(example["image"], shape), example["label"]
            if (labels < 0).any():
                raise UserError(
                    f"The {split} split of {PREFIX}{name} has no labels.\n"
                    "Save its labelled images as an .npz file, and use that."
                )
    manifest = {"splits": splits, "class_names": info.features["label"].names}
    (out / MANIFEST).write_text(json.dumps(manifest), "utf-8")


def _fitted(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Its middle square, if it does not have that shape."""
    if image.shape == tuple(shape):
        return image
    picture = Image.fromarray(image[..., 0] if shape[2] == 1 else image)
    return np.asarray(ImageOps.fit(picture, _SQUARE)).reshape(shape)


def _examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        if builder.info.file_format.value == "array_record" and not _is_installed("array_record"):
            raise UserError(
                f"{builder.data_dir} holds ArrayRecord files, and TFDS installs their reader on "
                f"Linux only.\nRun pip install array_record, or set data.tfds_dir to an empty "
                f"folder, where TFRecord files will be prepared,\nor {_LOCAL}"
            )
        records = builder.as_data_source(split)
        for start in range(0, len(records), _RECORDS_PER_READ):
            stop = min(start + _RECORDS_PER_READ, len(records))
            yield from records.__getitems__(list(range(start, stop)))
    elif _is_installed("tensorflow"):
        # One shard at a time gives the same order as random access.
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        yield from tfds.as_numpy(builder.as_dataset(split, read_config=in_order))
    else:
        raise UserError(
            f"{builder.data_dir} holds TFRecord files, which need TensorFlow.\nRun {_INSTALL}."
        )


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)[:200]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
