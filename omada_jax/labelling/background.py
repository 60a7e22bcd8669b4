"""Computes features while a person labels, those that are needed soonest first."""

import logging
import threading
from collections.abc import Callable, Sequence

from omada_jax.errors import UserError
from omada_jax.labelling.choosing import Points
from omada_jax.labelling.features import FeatureStore

_AT_ONCE = 256
_logger = logging.getLogger(__name__)


class Background:
    """`wanted` gives the paths in order, and `on_idle` is called whenever all are done.

    Attributes:
      failure: Why no more features can be computed, if that is so.
      progress: How many of the wanted files are done, and how many there are.
    """

    def __init__(
        self,
        open_store: Callable[[], FeatureStore],
        wanted: Callable[[], Sequence[str]],
        is_paused: Callable[[], bool],
        on_idle: Callable[[], None],
    ):
        self.store: FeatureStore | None = None
        self.failure, self.progress = "", (0, 0)
        self._open_store, self._wanted = open_store, wanted
        self._is_paused, self._on_idle = is_paused, on_idle
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="features", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """After what is wanted has changed."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()
        if self.store:  # A download need not be waited for, but XLA must not be cut off.
            self._thread.join()

    def points(self) -> Points:
        return self.store.points() if self.store else Points({}, [])

    def _run(self) -> None:
        try:
            self.store = self._open_store()
            while not self._stopped.is_set():
                self._woken.clear()
                self._step(self.store)
        except Exception as error:  # Labelling can go on without features.
            self.failure = str(error) or type(error).__name__
            _logger.warning("%s", self.failure, exc_info=not isinstance(error, UserError))

    def _step(self, store: FeatureStore) -> None:
        wanted = self._wanted()
        lacking = list(filter(store.lacks, wanted))
        self.progress = len(wanted) - len(lacking), len(wanted)
        if not lacking:
            self._on_idle()
            self._woken.wait()
        elif self._is_paused():
            self._stopped.wait(1)
        else:
            for done in store.add(lacking[:_AT_ONCE]):
                self.progress = self.progress[0] + done, len(wanted)
                if self._woken.is_set() or self._is_paused():
                    break
