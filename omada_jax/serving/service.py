"""What the server does with one photo, and the figures that it keeps."""

import collections
import os
from typing import BinaryIO

import prometheus_client as prometheus
from pydantic import BaseModel, Field

from omada_jax.data.images.pictures import OversizedImage, UnreadableImage
from omada_jax.data.images.preprocessing import read_image
from omada_jax.decision.rule import ACTIONS, CHECK
from omada_jax.serving.onnx_model import OnnxModel
from omada_jax.serving.reviews import Reviews
from omada_jax.serving.uploads import Limits

_RECENT = 200


class Answer(BaseModel):
    file: str
    status: int = 200
    label: str
    confidence: float
    action: str = Field(description="accept, review, unfamiliar, or check for a spot check")
    set: list[str] = Field(description="The classes that the photo might show")
    familiarity: float | None
    probabilities: dict[str, float]
    kept: str | None = Field(description="Where the photo lies in the folder of --keep")


class Refusal(BaseModel):
    file: str
    status: int
    error: str


class Service:
    """Several threads may use it at once."""

    def __init__(
        self,
        model: OnnxModel,
        limits: Limits,
        spot_check: float = 0,
        reviews: Reviews | None = None,
    ):
        self.model, self.limits = model, limits
        self._spot_check, self._reviews = spot_check, reviews
        self._recent: collections.deque[tuple[float, float, int]] = collections.deque(
            maxlen=_RECENT
        )
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._photos, self._labels, self._unkept = (
            prometheus.Counter(f"omada_{name}", meaning, labels, registry=registry)
            for name, meaning, labels in (
                ("photos", "Photos, by their action", ["action"]),
                ("answers", "Photos, by their label", ["label"]),
                ("unkept_photos", "Photos that --keep could not write", []),
            )
        )
        for action in (*ACTIONS, CHECK, "refused"):
            self._photos.labels(action)
        meaning = f"1 if the last {_RECENT} photos are unlike the held-out ones"
        prometheus.Gauge("omada_shift", meaning, registry=registry).set_function(
            lambda: bool(self.shift())
        )

    def answer(self, name: str, photo: BinaryIO) -> Answer | Refusal:
        if photo.seek(0, os.SEEK_END) > self.limits.file_mb * 1e6:
            return self.refuse(name, 413, f"it is over the limit of {self.limits.file_mb:g} MB")
        try:
            image = read_image(photo, self.model.preprocessing, int(self.limits.megapixels * 1e6))
        except UnreadableImage as error:
            return self.refuse(
                name, 413 if isinstance(error, OversizedImage) else 422, error.reason
            )
        found, names = self.model.decide(image[None]), self.model.class_names
        found = found.spot_checked(self._spot_check)
        label, action, probabilities = (
            names[found.labels[0]],
            found.actions[0],
            found.probabilities[0],
        )
        familiarity = None if found.familiarity is None else float(found.familiarity[0])
        self._photos.labels(action).inc()
        self._labels.labels(label).inc()
        self._recent.append((probabilities.max(), familiarity or 0, int(probabilities.argmax())))
        kept = None
        if self._reviews and action != "accept":
            kept = self._reviews.keep(name, photo, found)
            self._unkept.inc(kept is None)
        return Answer(
            file=name,
            label=label,
            confidence=found.confidence[0],
            action=action,
            set=[names[number] for number in found.sets[0].nonzero()[0]],
            familiarity=familiarity,
            probabilities=dict(zip(names, probabilities.tolist(), strict=True)),
            kept=kept,
        )

    def refuse(self, name: str, status: int, reason: str) -> Refusal:
        self._photos.labels("refused").inc()
        return Refusal(file=name, status=status, error=f"Cannot read this file: {reason}.")

    def shift(self) -> str | None:
        if not (recent := self._recent.copy()) or not self.model.rule:
            return None
        confidence, familiarity, likeliest = zip(*recent, strict=True)
        known = familiarity if any(familiarity) else None
        return self.model.rule.shift(confidence, known, "the latest photos", likeliest=likeliest)
