"""One batch for a folder and its labels, with every feature computed first."""

import logging
from collections.abc import Callable, Mapping, Sequence

from omada_jax.data.images.pictures import UnreadableImage, decode
from omada_jax.errors import UserError, listed
from omada_jax.labelling.adviser import Adviser, Suggestion
from omada_jax.labelling.choosing import Points
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.outlook import Outlook
from omada_jax.labelling.photos import Photo, Photos
from omada_jax.labelling.snapshot import Asked, Snapshot
from omada_jax.settings import Settings

_logger = logging.getLogger(__name__)


def suggest(
    photos: Photos,
    entries: Mapping[str, Entry],
    count: int,
    pool_size: int,
    asked: Asked,
    snapshot: Snapshot,
    settings: Callable[[], Settings],
) -> tuple[list[Suggestion], Outlook]:
    """A photo that was offered before, and has no label, is taken as skipped."""
    answered = {path for path, entry in entries.items() if entry.label or entry.was_offered}
    pool = photos.pool(max(pool_size, 2 * count), len(answered))
    paths = sorted({path for path, e in entries.items() if e.label} | {p.path for p in pool})
    if not (found := snapshot.read(paths)):
        snapshot.write(asked, paths, *(found := _computed(paths, photos, settings())))
    points, unreadable = found
    if unreadable:
        _logger.warning("These files cannot be read, and are left out: %s.", _named(unreadable))

    def is_readable(photo: Photo) -> bool:
        try:
            return photo.path in points.row_of or bool(decode(photo.path, 1))
        except UnreadableImage:
            return False

    adviser = Adviser(points, entries.values())
    waiting = [photo for photo in photos.all if photo.path not in answered]
    return adviser.batch(waiting, count, is_readable), adviser.outlook(asked.target, asked.risk)


def _computed(
    paths: Sequence[str], photos: Photos, settings: Settings
) -> tuple[Points, dict[str, str]]:
    # These load JAX.
    from omada_jax.labelling.features import FeatureStore
    from omada_jax.runtime.monitor import progress_bar

    store = FeatureStore(settings, photos.depth)
    with progress_bar("features", len(paths), unit="image") as bar:
        for done in store.add(paths):
            bar.update(done)
    if not store.known:
        raise UserError(f"None of the photos can be read: {_named(store.unreadable)}.")
    return store.points(), store.unreadable


def _named(unreadable: Mapping[str, str]) -> str:
    return listed([f"{path} ({reason})" for path, reason in unreadable.items()])
