"""`model.backbone` in a run: its weights, how images are prepared for it, and its model."""

import dataclasses
import functools
import logging
import os
from typing import Any

import numpy as np
from etils import epath

from omada_jax import data
from omada_jax.classifier.frozen import SharedBackbone
from omada_jax.classifier.kernel import MOST_LANDMARKS
from omada_jax.classifier.model import Inputs, Model
from omada_jax.data.assembly import Framing
from omada_jax.data.config import BACKBONES_OWN
from omada_jax.data.images.conforming import conform_lazily
from omada_jax.data.images.preprocessing import parse_colour
from omada_jax.data.limits import MAX_SIDE
from omada_jax.data.source import SPLITS
from omada_jax.errors import UserError
from omada_jax.methods import caches_blocks, fits_head, trains_on_features
from omada_jax.networks.backbones import Backbone, load_backbone
from omada_jax.networks.patch_pool import detail_size
from omada_jax.networks.pretrained import Pretrained
from omada_jax.runs import workdir
from omada_jax.runs.identity import Record
from omada_jax.runtime import devices
from omada_jax.settings import DataSettings, Settings
from omada_jax.storage import files

KEY = "model.backbone"
# The run's own copy, with which it needs neither the network nor the original.
COPY = "backbone.npz"
# On a CPU: the share of the backbone's own image size, for sets of up to so many images.
_SIZES_ON_CPU = ((1.0, 8_000), (0.75, 16_000))
_LEAST_SIZE = 0.5
# Patches stay in the cache. A set whose patches would take more than this does without them.
_MOST_PATCH_BYTES = 8e9
_logger = logging.getLogger(__name__)


def read(source: str, run: epath.Path | None = None) -> Backbone:
    """A run that has started keeps its revision. A folder is read again, in case it has changed."""
    record = _record_of(run)
    is_same = record and record["config"]["model"].get("backbone") == source
    if (
        run
        and record
        and is_same
        and (run / COPY).exists()
        and not os.path.exists(os.path.expanduser(source))
    ):
        return kept_in(run, record)
    return load_backbone(source)


def kept_in(run: epath.Path, record: Record) -> Backbone:
    try:
        params = files.unflatten(files.read_arrays(run / COPY))
    except files.UNREADABLE as error:
        raise UserError(
            f"{run / COPY} is missing or damaged ({error}). Remove it if it is there, and run the "
            "run's command again to copy it anew."
        ) from error
    return Backbone.described(record["parts"][KEY], params)


def _record_of(run: epath.Path | None) -> Record | None:
    return workdir.read_record(run) if run and (run / "config.json").exists() else None


def framing(
    config: DataSettings, backbone: Backbone, run: epath.Path | None = None, fast: bool = False
) -> Framing:
    """A run that has started keeps the size that was chosen for it, on whatever machine."""
    if 0 < config.image_size < backbone.smallest_side:
        raise UserError(
            f"data.image_size is {config.image_size}, and {backbone.origin.name} needs at least "
            f"{backbone.smallest_side}."
        )
    record = _record_of(run)
    side = config.image_size or (record["dataset"]["preprocessing"]["height"] if record else 0)
    side = side or (chosen_side(backbone, 0, fast) if fast else 0)
    return functools.partial(_preprocessing, dataclasses.replace(config, image_size=side), backbone)


def _preprocessing(config: DataSettings, backbone: Backbone, images: int) -> data.Preprocessing:
    expects, side = backbone.expects, config.image_size or chosen_side(backbone, images)
    resize, shorter_side = config.resize, 0
    if resize == BACKBONES_OWN:
        resize = "crop" if expects.kept else "stretch"
        shorter_side = int(side / expects.kept + 1e-6) if expects.kept else 0
    background = parse_colour(config.background)
    channels = config.channels or 3
    return data.Preprocessing(
        side, side, channels, resize, background, shorter_side, expects.filter
    )


def chosen_side(backbone: Backbone, images: int, fast: bool = False) -> int:
    """The backbone's own size; less if `fast`, or for many images on a CPU. In whole patches."""
    own, step = min(backbone.expects.size, MAX_SIDE), backbone.smallest_side
    share = next((share for share, most in _SIZES_ON_CPU if images <= most), _LEAST_SIZE)
    share = _LEAST_SIZE if fast else share if devices.on_cpu() else 1
    return max(step, round(own * share) // step * step)


def reframed(dataset: data.Dataset, choose: Framing) -> data.Dataset:
    """A data set from Python, in the shape that the backbone is to see."""
    splits = {name: getattr(dataset, name) for name in SPLITS}
    to = choose(sum(map(len, splits.values())))
    to = dataclasses.replace(to, depth=dataset.preprocessing.depth)
    if dataset.train.names and dataset.preprocessing.height < to.height:
        _logger.warning(
            "These files were read at %d pixels, and are enlarged to %d. To keep their detail, set "
            "data.source and give no dataset.",
            dataset.preprocessing.height,
            to.height,
        )
    if dataset.image_shape == to.shape:
        to = dataset.preprocessing
    lazy: dict[str, Any] = {
        name: dataclasses.replace(split, images=conform_lazily(split.images, to))
        for name, split in splits.items()
    }
    return dataclasses.replace(dataset, preprocessing=to, **lazy)


def inputs_for(backbone: Backbone, dataset: data.Dataset) -> Inputs:
    expects = backbone.expects
    return Inputs(list(dataset.image_shape), dataset.num_classes, expects.mean, expects.std)


def model_for(backbone: Backbone, settings: Settings, inputs: Inputs, labelled: int) -> Model:
    """`labelled` counts the training and the validation images."""
    tuned, blocks = settings.model.tune_blocks, len(backbone.network.blocks)
    if tuned > blocks:
        raise UserError(
            f"model.tune_blocks is {tuned}, and {backbone.origin.name} has {blocks} blocks. Use "
            "-1 for the whole backbone."
        )
    network = Pretrained(inputs.num_classes, backbone.network, backbone.origin, tuned)
    if fits_head(settings):
        network = network.clone(head="kernel", width=min(labelled, MOST_LANDMARKS))
        network = network.clone(patches=keeps_patches(backbone, settings, inputs, labelled))
    elif settings.model.width:
        network = network.clone(width=settings.model.width)
    kind = SharedBackbone if trains_on_features(settings) else Model
    return kind.from_config(settings, inputs, network)


def keeps_patches(backbone: Backbone, settings: Settings, inputs: Inputs, labelled: int) -> bool:
    if not settings.model.patch_scores:
        return False
    return (
        2 * labelled * detail_size(backbone.network, *inputs.image_shape[:2]) <= _MOST_PATCH_BYTES
    )


def variables_of(backbone: Backbone, model: Model) -> dict[str, np.ndarray]:
    """The backbone's weights, by their names in a copy of `model`."""
    network: Any = model.network
    return files.flatten(network.split(backbone.params_for(*model.inputs.image_shape[:2])))


def describe(backbone: Backbone, settings: Settings) -> str:
    origin, tuned = backbone.origin, settings.model.tune_blocks
    facts = ", ".join(filter(None, [(origin.revision or "")[:7], origin.licence]))
    if tuned:
        use = "all of it trains" if tuned < 0 else f"its last {tuned} block(s) train"
        use += ", and each image goes through the others once" * caches_blocks(settings)
    elif trains_on_features(settings):
        use = "frozen, so each image goes through it once"
    else:
        use = "frozen, but the method changes pixels, so it runs in every step"
    return f"{origin.name}{f' ({facts})' * bool(facts)}; {use}"


def describe_view(to: data.Preprocessing) -> str:
    """How much of each picture the backbone sees."""
    size = f"{to.height}×{to.width}"
    return {
        "stretch": f"the whole picture, stretched to {size}",
        "pad": f"the whole picture, padded to {size}",
        "crop": f"a square from the middle, at {size}; data.resize=stretch keeps the edges",
    }[to.resize]
