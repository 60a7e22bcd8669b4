"""An outside opinion on generated images, from networks that owe nothing to the generator."""

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from omada_jax.classifier.features import Extractor
from omada_jax.classifier.model import Inputs
from omada_jax.data import Dataset
from omada_jax.errors import UserError
from omada_jax.networks.backbones import hub, load_backbone
from omada_jax.networks.backbones.vit import ViT
from omada_jax.omada.generator import distances
from omada_jax.omada.generator.quality import thumbnails
from omada_jax.omada.generator.trained import Generator, to_signed
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runtime import devices
from omada_jax.settings import Settings

_logger = logging.getLogger(__name__)
# Images up to the first side are enlarged to the second. More would cost time and show no more.
_SIDES = ((16, 56), (64, 112), (np.inf, 224))
_IMAGES_ON_CPU, _IMAGES_ON_ACCELERATOR = 256, 1000
_IMAGES_A_CLASS = 10
# Real images, the prior's samples, thumbnails, reconstructions and the OMADA set.
_SETS_IN_CHECKS = 5
_MOST_PIXEL_IMAGES, _COMPONENTS = 5000, 64


class Labeller(NamedTuple):
    name: str
    predict: Callable[[np.ndarray], np.ndarray]  # From images to classes.
    accuracy: float  # On real, held-out images.


class Judge:
    """It loads and fits nothing until it is asked. `count` is the size of its samples."""

    def __init__(self, settings: Settings, dataset: Dataset):
        self._settings, self._dataset = settings, dataset
        usual = _IMAGES_ON_CPU if devices.on_cpu() else _IMAGES_ON_ACCELERATOR
        self.count = settings.runtime.judged_images or usual
        for_head = max(self.count, _IMAGES_A_CLASS * dataset.num_classes)
        self._head_images = min(len(dataset.train), for_head * (1 if devices.on_cpu() else 5))
        self.side = next(to for most, to in _SIDES if max(dataset.image_shape[:2]) <= most)
        rows = _some(len(dataset.validation), self.count)
        self.held_out = dataset.validation.images[rows], dataset.validation.labels[rows]

    @property
    def skipped(self) -> str:
        """Why it has no features to measure with, or nothing if it has."""
        return self._backbone if isinstance(self._backbone, str) else ""

    def distances(self, generator: Generator, remember: bool = True) -> dict[str, float]:
        """From held-out images to decoded ones.

        Those come from the codes of training images, where attack paths start, and are not the
        held-out images' own reconstructions, because the estimate needs two independent samples.
        """
        if self.skipped:
            return {}
        return self._distances_to(generator.decode(generator.encode(self.sources)), remember)

    def of_images(self, images: np.ndarray) -> dict[str, float]:
        """The same for finished images, with the KID of thumbnails as their yardstick."""
        if self.skipped or len(images) < distances.FEWEST_IMAGES:
            return {}
        blurred = distances.kid(self._real, self.features(thumbnails(self.sources)))
        some = images[_some(len(images), len(self.sources))]
        return self._distances_to(some) | {"kid_of_thumbnails": blurred}

    def _distances_to(self, images: np.ndarray, remember: bool = True) -> dict[str, float]:
        features = self.features(images, remember)
        precision, recall = distances.precision_and_recall(self._real, features)
        kid = distances.kid(self._real, features)
        return {"kid": kid, "precision": precision, "recall": recall}

    def yardsticks(self, generator: Generator) -> dict[str, float]:
        """The KID of the prior's samples, and that of real images with their detail removed."""
        if self.skipped:
            return {}
        shape = (len(self.sources), generator.architecture.latent_size)
        samples = generator.decode(np.random.default_rng(0).standard_normal(shape, np.float32))
        sets = {"kid_of_samples": samples, "kid_of_thumbnails": thumbnails(self.sources)}
        return {name: distances.kid(self._real, self.features(x)) for name, x in sets.items()}

    @functools.cached_property
    def labeller(self) -> Labeller:
        """The more accurate of two small classifiers of the training images."""
        # Imported late, since they take a second and most commands have no use for them.
        from sklearn.decomposition import PCA
        from sklearn.linear_model import LogisticRegression
        from sklearn.neural_network import MLPClassifier
        from sklearn.pipeline import make_pipeline

        train, (images, labels) = self._dataset.train, self.held_out

        def fitted(name: str, model: Sequence[Any], inputs: Callable, count: int) -> Labeller:
            rows, pipeline = _some(len(train), count), make_pipeline(*model)
            with warnings.catch_warnings(action="ignore"):
                pipeline.fit(inputs(train.images[rows]), train.labels[rows])
            accuracy = float(np.mean(pipeline.predict(inputs(images)) == labels))
            return Labeller(name, lambda new: pipeline.predict(inputs(new)), accuracy)

        size = min(_COMPONENTS, len(train), _small_pixels(images[:1]).size)
        on_pixels = PCA(size, random_state=0), MLPClassifier(128, max_iter=60, random_state=0)
        found = [fitted("a perceptron on pixels", on_pixels, _small_pixels, _MOST_PIXEL_IMAGES)]
        if not self.skipped:
            name, probe = "a linear head on the backbone", [LogisticRegression(C=0.05)]
            found.append(fitted(name, probe, self.features, self._head_images))
        return max(found, key=lambda labeller: labeller.accuracy)

    def time(self, kids: int) -> float:
        """The seconds that the backbone will take for so many KIDs, and for the final checks."""
        if self.skipped:
            return 0.0
        few = np.resize(self.sources, (max(1, self.count // 16), *self._dataset.image_shape))
        first, later = (timed(self.features, few, False)[0] for _ in range(2))
        images = (kids + _SETS_IN_CHECKS) * len(self.sources) + self._head_images
        return first + later * images / len(few)

    def features(self, images: np.ndarray, remember: bool = True) -> np.ndarray:
        """The last class token. The cache spares each run that shares a generator the work."""
        assert not isinstance(self._backbone, str)
        extractor, width = self._backbone
        enlarged = np.stack([_resized(image, self.side, "RGB") for image in images])
        return (extractor.remembered if remember else extractor)(enlarged)[:, 3 * width : 4 * width]

    @functools.cached_property
    def sources(self) -> np.ndarray:
        """The training images whose codes are decoded."""
        train = self._dataset.train
        return train.images[_some(len(train), len(self.held_out[0]))]

    @functools.cached_property
    def _real(self) -> np.ndarray:
        return self.features(self.held_out[0])

    @functools.cached_property
    def _backbone(self) -> tuple[Extractor, int] | str:
        """Or the reason that there is none."""
        if not (name := self._settings.runtime.judge):
            return "runtime.judge is empty"
        if len(self.held_out[0]) < distances.FEWEST_IMAGES:
            return f"they need {distances.FEWEST_IMAGES} validation images"
        try:
            if not hub.Repository(name).is_at_hand():
                raise UserError(f"{name} is not in the cache, and could not be downloaded")
            backbone = load_backbone(name)
            reason = "" if isinstance(backbone.network, ViT) else f"{name} is not a ViT or DINOv2"
        except UserError as error:
            cause = str(error).partition(" You can:")[0].replace("model.backbone", "runtime.judge")
            reason = cause.rstrip(".")
        if devices.any_host(bool(reason))[0]:
            reason = reason or f"another host could not load {name}"
            _logger.warning(
                "KID, precision and recall are skipped: %s. runtime.judge may also be a folder "
                "with the weights of DINOv2.",
                reason,
            )
            return reason
        expects, patch = backbone.expects, backbone.smallest_side
        self.side = -(-self.side // patch) * patch
        inputs = Inputs([self.side, self.side, 3], 2, expects.mean, expects.std)
        width = backbone.network.feature_sizes[0]
        return Extractor(backbone, inputs, self._settings.data.cache_dir), width


def _some(total: int, count: int) -> np.ndarray:
    """Rows at random. A smaller sample is part of each larger one."""
    return np.sort(np.random.default_rng(0).permutation(total)[:count])


def _resized(image: np.ndarray, side: int, mode: str) -> np.ndarray:
    picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).convert(mode)
    return np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC))


def _small_pixels(images: np.ndarray) -> np.ndarray:
    if max(images.shape[1:3]) > 32:
        images = np.stack([_resized(image, 32, "RGB") for image in images])
    return to_signed(images).reshape(len(images), -1)
