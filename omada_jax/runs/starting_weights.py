"""`model.init_from`: the weights that training starts from."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from omada_jax.classifier import task
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.uncertainty import POSTERIOR
from omada_jax.data import Preprocessing
from omada_jax.decision import familiarity
from omada_jax.errors import UserError
from omada_jax.networks.pretrained import BACKBONE, FROZEN
from omada_jax.runs import workdir
from omada_jax.storage import bundles, files

KEY = "model.init_from"
# The run's own copies, with which it goes on when the original has gone.
COPY, SEEN = "start.npz", "start_seen.npz"


@dataclasses.dataclass(frozen=True, eq=False)
class Start:
    """`arrays` are named COPY.params.LAYER.kernel and so on, as in a bundle.

    Attributes:
      seen: The ids and hashes of the images that trained them, as far as they are recorded.
      preprocessing: How the images of those hashes were prepared.
      trained_on: The fingerprint of their training split, if they come from a run.
    """

    arrays: Mapping[str, np.ndarray] = dataclasses.field(repr=False)
    class_names: list[str]
    inputs: dict[str, Any]
    seen: np.ndarray = dataclasses.field(default_factory=lambda: seen_in({}), repr=False)
    preprocessing: Preprocessing | None = None
    trained_on: str = ""

    @functools.cached_property
    def entry(self) -> dict[str, Any]:
        """What a run's record keeps of it."""
        digest = hashlib.sha256(repr((self.class_names, sorted(self.inputs.items()))).encode())
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].tobytes())
        return {"digest": digest.hexdigest(), "classes": self.class_names, "inputs": self.inputs}

    def normalising(self, inputs: Inputs) -> Inputs:
        """The weights expect the mean and deviation that they were trained with."""
        if (channels := len(self.inputs["mean"])) != len(inputs.mean):
            raise UserError(
                f"{KEY} was trained on images of {channels} channel(s), and these have "
                f"{len(inputs.mean)}. Set data.channels={channels}."
            )
        return dataclasses.replace(inputs, mean=self.inputs["mean"], std=self.inputs["std"])

    def weights_for(self, model: Model, class_names: Sequence[str]) -> list[dict[str, np.ndarray]]:
        """Each copy's arrays. With other classes, those of the head are left out."""
        copies = [files.flatten(copy) for copy in files.as_list(files.unflatten(self.arrays))]
        # A bundle's posterior belongs to the weights that it was fitted for.
        copies = [{k: c[k] for k in c if not k.startswith(f"{POSTERIOR}.")} for c in copies]
        wanted = _shapes(model)
        head: set[str] = set()
        if list(class_names) != self.class_names:
            other = _shapes(model.with_classes(len(class_names) + 1))
            head = {name for name in wanted if wanted[name] != other.get(name)}
        found = {name: array.shape for name, array in copies[0].items()}
        # A run's checkpoint may lack frozen blocks, which the backbone then supplies.
        spared = {
            name for name in wanted.keys() - found if name.startswith(f"{FROZEN}.{BACKBONE}.")
        }
        for name in sorted({*wanted, *found} - head - spared):
            if wanted.get(name) != found.get(name):
                size = "×".join(map(str, self.inputs["image_shape"][:2]))
                raise UserError(
                    f"The weights of {KEY} do not fit this network: {name} is "
                    f"{found.get(name, 'missing')} there and {wanted.get(name, 'missing')} here. "
                    f"Give the same model.net, model.depth, model.width and data.image_size "
                    f"({size}), and a BatchEnsemble only for a BatchEnsemble."
                )
        return [{name: copy[name] for name in copy if name not in head} for copy in copies]


def read(source: str, run: epath.Path | None = None) -> Start:
    """From a run or a bundle, whose code is never imported. `run` is the folder to be trained."""
    folder = files.absolute(source)
    if (folder / bundles.MANIFEST).exists():
        manifest = bundles.read_manifest(folder)
        with bundles.reading_manifest(folder):
            if "classifier" not in manifest:
                raise UserError(f"{KEY}: the bundle {folder} holds no classifier.")
            arrays = bundles.read_arrays(folder, manifest, bundles.WEIGHTS)
            listed = bundles.REFERENCE in manifest["files"]
            seen = seen_in(
                bundles.read_arrays(folder, manifest, bundles.REFERENCE) if listed else {}
            )
            view = Preprocessing.from_dict(manifest["preprocessing"])
            return Start(
                arrays, manifest["class_names"], manifest["classifier"]["inputs"], seen, view
            )
    if (folder / "config.json").exists():
        record = workdir.read_record(folder)
        which, data = record["config"]["train"]["checkpoint"], record["dataset"]
        if not (stored := workdir.final_weights(folder, record)):
            raise UserError(f"{KEY}: {folder} has not finished. Run its command again to resume.")
        weights = task.weights_in(files.unflatten(stored.arrays), which)
        view, trained_on = (
            Preprocessing.from_dict(data["preprocessing"]),
            data["fingerprints"]["train"],
        )
        images = (seen_at(folder / familiarity.FILE), view, trained_on)
        return Start(files.flatten(weights), data["class_names"], data["inputs"], *images)
    if run and (run / COPY).exists():
        record = workdir.read_record(run)
        if record["config"]["model"]["init_from"] == source:
            entry = record["parts"][KEY]
            arrays, trained_on = (
                files.read_arrays(run / COPY),
                record["dataset"]["fingerprints"]["train"],
            )
            seen = seen_at(run / SEEN)
            return Start(arrays, entry["classes"], entry["inputs"], seen, None, trained_on)
    raise UserError(
        f"{KEY} is {source!r}, which is neither a run nor a bundle. Give the --workdir of "
        "`omada train` or the --out of `omada export`."
    )


def seen_in(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    return arrays.get("seen", np.zeros(0, np.uint64))


def seen_at(path: epath.Path) -> np.ndarray:
    try:
        return seen_in(files.read_arrays(path) if path.exists() else {})
    except files.UNREADABLE as error:
        raise UserError(
            f"{path} is damaged. Remove it, and run its run's command again."
        ) from error


def _shapes(model: Model) -> dict[str, tuple[int, ...]]:
    variables = jax.eval_shape(model.init, jax.random.key(0))
    return {name: leaf.shape for name, leaf in files.named_leaves(variables).items()}
