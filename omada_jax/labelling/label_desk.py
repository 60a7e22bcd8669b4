"""What stands behind the page of `omada label`: the batches, the outlook and the final run."""

import collections
import dataclasses
import functools
import hashlib
import math
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from omada_jax.classifier.propagation import MOST_UNLABELLED
from omada_jax.data.images.pictures import UnreadableImage
from omada_jax.errors import UserError, listed
from omada_jax.labelling.adviser import Adviser
from omada_jax.labelling.background import Background
from omada_jax.labelling.features import FeatureStore
from omada_jax.labelling.final_run import FinalRun
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.outlook import target_of
from omada_jax.labelling.page.messages import PAGE_SIZE, PASSED, Card, Edit, Group, View
from omada_jax.labelling.page.pictures import CARD_SIDE, shown_file
from omada_jax.labelling.photos import POOL_SIZE, Photo, Photos
from omada_jax.labelling.records import Records
from omada_jax.settings import Settings

# Random photos teach less, so a batch that must do without features is short.
_BATCH_WITHOUT_FEATURES = 12
_FEWEST_OF_A_CLASS = 3
_RANDOM = (
    "Random photos",
    "These measure the model, so they have no suggestion that could sway you. Label the hard "
    "ones too.",
)


class LabelDesk:
    """`earlier` are labels from other sources, which are used but never changed.

    `flags` go to `omada train`, and `settings` are the config that they give.
    """

    def __init__(
        self,
        photos: Photos,
        workdir: Path,
        settings: Settings,
        flags: Sequence[str] = (),
        earlier: Mapping[str, Entry] = {},
        pool_size: int = POOL_SIZE,
    ):
        self.key = hashlib.sha256(os.fsencode(workdir.resolve())).hexdigest()[:16]
        self._photos, self._earlier, self._pool_size = photos, earlier, pool_size
        self._records = Records(workdir, photos)
        self._promise = target_of(settings)
        # Answers must be saved also while a batch is being chosen, so there are two locks.
        self._writing, self._advising = threading.Lock(), threading.Lock()
        self._unreadable: dict[str, str] = {}
        self._shown = functools.lru_cache(4 * PAGE_SIZE)(shown_file)
        self.final_run = FinalRun(workdir, photos.folder.name, flags)
        self.background = Background(
            lambda: FeatureStore(settings, photos.depth),
            self._wanted,
            lambda: self.final_run.is_running,
            self._renew_outlook,
        )
        self._outlook = self._adviser().outlook(*self._promise)
        if not any(each in photos.by_id for each in self._records.state.batch):
            self.next_batch(self._records.state.batch_number)

    def name_classes(self, names: Sequence[str]) -> None:
        """A class that has been renamed since the same command first ran does not come back."""
        self.edit(Edit(add=[n for n in names if n not in self._records.state.former_names]))

    def edit(self, edit: Edit) -> Edit:
        with self._writing:
            return self._records.edit(edit)

    def picture(self, photo_id: str, side: int) -> bytes:
        path = self._photos.by_id[photo_id].path
        try:
            return self._shown(path, side, self._photos.depth)
        except UnreadableImage as error:
            self._unreadable[path] = error.reason
            raise

    def next_batch(self, after: int) -> None:
        """Does nothing if another tab has moved on from that batch already."""
        with self._advising:
            if after != self._records.state.batch_number:
                return
            adviser, waiting = self._adviser(), self._waiting()
            has_features = len(self.background.points().row_of) >= min(
                2 * PAGE_SIZE, len(waiting) - len(self._damaged())
            )
            count = PAGE_SIZE if has_features else _BATCH_WITHOUT_FEATURES
            batch = adviser.batch(waiting, count, self._is_readable)
            self._outlook = adviser.outlook(*self._promise)
            with self._writing:
                self._records.open_batch(batch)
        self.background.wake()

    def train(self) -> None:
        with self._writing:
            self._records.refresh()
            if obstacle := self._obstacle():
                raise UserError(obstacle)
            damaged, known = self._damaged(), self.background.points().row_of
            labelled = [
                entry
                for entry in self._entries().values()
                if entry.label and entry.path not in damaged and os.path.exists(entry.path)
            ]
            unlabelled = [photo.path for photo in self._waiting() if photo.path in known]
            self.final_run.start(labelled, unlabelled[:MOST_UNLABELLED])

    def view(self, page: int) -> View:
        """Page 0 is the open batch. The others have the earlier answers, the latest first."""
        with self._writing:
            self._records.refresh()
            state, answers = self._records.state, self._records.answers()
        counts = self._counts()
        earlier = [each for each in reversed(answers) if each not in state.batch]
        pages = 1 + math.ceil(len(earlier) / PAGE_SIZE)

        def cards(ids: Sequence[str]) -> list[Card]:
            photos = filter(None, map(self._photos.by_id.get, ids))
            return [
                Card(p.id, p.name, answers.get(p.id), state.batch.get(p.id, "")) for p in photos
            ]

        if page := min(page, pages - 1):
            note = "To correct one, select it and choose another class."
            shown = earlier[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
            groups = [Group("Earlier answers", note, cards(shown))]
        else:
            groups = self._groups(cards(list(state.batch)))
        return View(
            title=self._photos.folder.name,
            classes=list((dict.fromkeys(self._records.classes, 0) | counts).items()),
            groups=groups,
            page=page,
            pages=pages,
            done=counts.total(),
            total=len(self._photos.all),
            sentences=self._outlook.sentences(),
            passing="Skip",
            can_rename=True,
            is_ready=self._outlook.is_ready,
            notices=self._notices(answers),
            activity=self._activity(),
            batch=state.batch_number,
            training=dataclasses.replace(self.final_run.state(), obstacle=self._obstacle()),
        )

    def _groups(self, cards: list[Card]) -> list[Group]:
        random = [card for card in cards if self._photos.by_id[card.id].is_reserved]
        chosen = [card for card in cards if card not in random]
        note = "These are typical of the folder, and unlike one another."
        if any(card.suggested for card in chosen):
            note = (
                "These teach the model most. Correct the wrong suggestions, and confirm the rest."
            )
        groups = [Group("Chosen photos", note, chosen), Group(*_RANDOM, random)]
        return [group for group in groups if group.cards]

    def _entries(self) -> dict[str, Entry]:
        own = self._records.entries
        return {**self._earlier, **{path: entry for path, entry in own.items() if entry.label}}

    def _counts(self) -> collections.Counter[str]:
        return collections.Counter(e.label for e in self._entries().values() if e.label)

    def _adviser(self) -> Adviser:
        return Adviser(self.background.points(), self._entries().values())

    def _renew_outlook(self) -> None:
        with self._advising:
            self._outlook = self._adviser().outlook(*self._promise)

    def _waiting(self) -> list[Photo]:
        done = {path for path, entry in self._entries().items() if entry.label}
        skipped = set(self._records.state.skipped)
        return [p for p in self._photos.all if p.path not in done and p.id not in skipped]

    def _wanted(self) -> list[str]:
        """A reserved photo is needed only once it is in a batch, so the others come first."""
        labelled = [path for path, entry in self._entries().items() if entry.label]
        batch = filter(None, map(self._photos.by_id.get, self._records.state.batch))
        pool = self._photos.pool(self._pool_size, len(labelled) + len(self._records.state.skipped))
        pool = sorted(pool, key=lambda photo: photo.is_reserved)
        return list(dict.fromkeys([*labelled, *(photo.path for photo in [*batch, *pool])]))

    def _damaged(self) -> dict[str, str]:
        store = self.background.store
        return self._unreadable | (store.unreadable if store else {})

    def _is_readable(self, photo: Photo) -> bool:
        if (store := self.background.store) and not store.lacks(photo.path):
            return photo.path in store.known
        try:
            return bool(self.picture(photo.id, CARD_SIDE))
        except UnreadableImage:
            return False

    def _obstacle(self) -> str:
        if sum(count >= _FEWEST_OF_A_CLASS for count in self._counts().values()) >= 2:
            return ""
        return f"Training needs two classes with at least {_FEWEST_OF_A_CLASS} labels each."

    def _activity(self) -> str:
        done, total = self.background.progress
        if self.background.failure or 0 < total <= done:
            return ""
        if not total:
            return "The pretrained model is loading. You can label meanwhile."
        return f"The model has looked at {done:,} of {total:,} photos. You can label meanwhile."

    def _notices(self, answers: Mapping[str, str]) -> list[str]:
        notices = []
        if failure := self.background.failure:
            notices.append(f"There are no suggestions, but your labels are saved. {failure}")
        if damaged := self._damaged():
            named = [f"{os.path.basename(path)} ({why})" for path, why in damaged.items()]
            notices.append(f"These files cannot be read, and are left out: {listed(named)}.")
        random = [answer for i, answer in answers.items() if self._photos.by_id[i].is_reserved]
        if skipped := random.count(PASSED):
            notices.append(
                f"You skipped {skipped:,} of the {len(random):,} random photos. A promise will not "
                "cover photos like those."
            )
        return notices
