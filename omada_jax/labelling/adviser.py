"""From the labels so far: the next batch of photos, and the outlook for a promise."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from omada_jax.classifier import suspected_shots
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.labelling.choosing import Head, Points, choose
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.outlook import Outlook, outlook_of, random_share
from omada_jax.labelling.photos import Photo

# With fewer labels than this, a head's doubts say little, and typical photos teach more.
_TYPICAL_FIRST = 20


class Suggestion(NamedTuple):
    """A photo that is drawn at random gets no `suggested` class, which could sway its label."""

    photo: Photo
    suggested: str = ""

    @property
    def origin(self) -> LabelOrigin:
        return LabelOrigin.RANDOM if self.photo.is_reserved else LabelOrigin.CHOSEN


class Adviser:
    """Of the `entries`, it learns from those that have a label and a row in `points`."""

    def __init__(self, points: Points, entries: Collection[Entry]):
        self._points, self._labels = points, sum(bool(entry.label) for entry in entries)
        self._known = [entry for entry in entries if entry.label and entry.path in points.row_of]
        self._rows = np.array([points.row_of[entry.path] for entry in self._known], int)
        self.classes = sorted({entry.label for entry in self._known})
        number_of = {name: number for number, name in enumerate(self.classes)}
        self._numbers = np.array([number_of[entry.label] for entry in self._known], int)

    @functools.cached_property
    def together(self) -> np.ndarray | None:
        """Look-alikes, if a run on these labels would hold them out together."""
        features = np.hstack([own[self._rows] for own in self._points.groups])
        found = suspected_shots.examine(features.__getitem__, self._numbers, self._rows)
        return found.groups if found and found.is_raised else None

    @functools.cached_property
    def _head(self) -> Head | None:
        if len(self.classes) < 2:
            return None
        return Head.on(self._points, self._rows, self._numbers, self.together)

    def batch(
        self, waiting: Sequence[Photo], count: int, is_readable: Callable[[Photo], bool]
    ) -> list[Suggestion]:
        """Out of the photos that are `waiting` for an answer, in the folder's random order."""
        row_of, classes = self._points.row_of, len(self.classes)
        others = [photo for photo in waiting if not photo.is_reserved]
        candidates = {row_of[photo.path]: photo for photo in others if photo.path in row_of}
        # The shares are added up from the first label, so that small batches round to them too.
        due = np.cumsum([random_share(n, classes) for n in range(self._labels + count)]).round(6)
        drawn = int(due[-1]) - (int(due[self._labels - 1]) if self._labels else 0)
        reserve = filter(is_readable, (photo for photo in waiting if photo.is_reserved))
        random = list(itertools.islice(reserve, max(drawn, count - len(candidates))))

        chosen, wanted = [], count - len(random)
        if candidates and wanted:
            probabilities = self._head.probabilities(self._points) if self._head else None
            doubts, weights = None, None
            if self._head and len(self._known) >= _TYPICAL_FIRST:
                doubts, weights = probabilities, self._head.weights
            rows = np.array(list(candidates))
            # The random photos will have labels too.
            known = [*self._rows, *(row_of[p.path] for p in random if p.path in row_of)]
            for row in choose(self._points, np.array(known, int), rows, wanted, doubts, weights):
                name = "" if probabilities is None else self.classes[probabilities[row].argmax()]
                chosen.append(Suggestion(candidates[row], name))
        # Only in a small folder, or before there are features, is anything still lacking here.
        rest = filter(is_readable, (photo for photo in others if photo.path not in row_of))
        chosen += map(Suggestion, itertools.islice(rest, wanted - len(chosen)))
        return [*sorted(chosen, key=lambda each: each.suggested), *map(Suggestion, random)]

    def outlook(self, target: float, risk: float) -> Outlook:
        confidence, correct, groups = np.zeros(0), np.zeros(0, bool), None
        if self._head:
            is_random = np.array([entry.origin == LabelOrigin.RANDOM for entry in self._known])
            probabilities = special.softmax(
                self._head.fit.held_out[is_random].astype(float), axis=1
            )
            confidence = probabilities.max(axis=1)
            correct = probabilities.argmax(axis=1) == self._numbers[is_random]
            groups = None if self.together is None else self.together[is_random]
        sizes = (self._labels, len(self.classes))
        return outlook_of(confidence, correct, groups, target, risk, *sizes)
