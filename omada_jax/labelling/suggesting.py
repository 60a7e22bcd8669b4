"""One batch for a folder and its labels, with every feature computed first."""

import logging
from collections.abc import Mapping, Sequence

from omada_jax.errors import UserError, listed
from omada_jax.labelling.adviser import Adviser, Suggestion
from omada_jax.labelling.features import FeatureStore
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.outlook import Outlook, target_of
from omada_jax.labelling.photos import Photo, Photos
from omada_jax.runtime.monitor import progress_bar
from omada_jax.settings import Settings

_logger = logging.getLogger(__name__)


def suggest(
    photos: Photos, entries: Mapping[str, Entry], settings: Settings, count: int, pool_size: int
) -> tuple[list[Suggestion], Outlook]:
    """A photo that was offered before, and has no label, is taken as skipped."""
    store = FeatureStore(settings, photos.depth)
    answered = {path for path, entry in entries.items() if entry.label or entry.was_offered}
    pool = photos.pool(max(pool_size, 2 * count), len(answered))
    labelled = [path for path, entry in entries.items() if entry.label]
    _add(store, list(dict.fromkeys([*labelled, *(photo.path for photo in pool)])))
    if store.unreadable:
        named = listed([f"{path} ({reason})" for path, reason in store.unreadable.items()])
        if not store.known:
            raise UserError(f"None of the photos can be read: {named}.")
        _logger.warning(f"{len(store.unreadable):,} file(s) cannot be read: {named}.")

    def is_readable(photo: Photo) -> bool:
        if store.lacks(photo.path):
            list(store.add([photo.path]))
        return photo.path in store.known

    adviser = Adviser(store.points(), entries.values())
    waiting = [photo for photo in photos.all if photo.path not in answered]
    return adviser.batch(waiting, count, is_readable), adviser.outlook(*target_of(settings))


def _add(store: FeatureStore, paths: Sequence[str]) -> None:
    with progress_bar("features", len(paths), unit="image") as bar:
        for done in store.add(paths):
            bar.update(done)
