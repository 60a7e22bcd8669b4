"""What the page and a desk say to each other. `page.js` reads these fields by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

# An answer is a class's name, this, or None for no answer.
PASSED = ""
PAGE_SIZE = 24
Answers = Mapping[str, str | None]


@dataclass(frozen=True)
class Card:
    """`current` is a label that the photo has already, which a person may confirm."""

    id: str
    name: str
    answer: str | None = None
    suggested: str = ""
    current: str = ""


@dataclass(frozen=True)
class Group:
    title: str
    note: str
    cards: Sequence[Card]


@dataclass(frozen=True)
class Training:
    state: Literal["idle", "running", "failed", "done"]
    text: str = ""
    obstacle: str = ""  # Why it cannot start yet.


@dataclass(frozen=True)
class View:
    """All that the page shows.

    Attributes:
      classes: Each one's name and count.
      passing: What the button for the answer `PASSED` says. Empty if there is no such answer.
      batch: The number of the batch on page 0, where the desk chooses batches.
    """

    title: str
    classes: Sequence[tuple[str, int]]
    groups: Sequence[Group]
    page: int
    pages: int
    done: int
    total: int
    sentences: Sequence[str]
    passing: str
    can_add: bool = True
    can_rename: bool = False
    is_ready: bool = False
    notices: Sequence[str] = ()
    activity: str = ""
    batch: int | None = None
    training: Training | None = None


@dataclass(frozen=True)
class Edit:
    """Its parts apply in this order. Renaming to a name that exists merges the two classes."""

    add: Sequence[str] = ()
    answers: Answers = field(default_factory=dict)
    rename: tuple[str, str] | None = None
    remove: Sequence[str] = ()


class Desk(Protocol):
    """What stands behind the page. `key` tells its work from that of another on the same port."""

    key: str

    def view(self, page: int) -> View: ...

    def edit(self, edit: Edit) -> Edit:
        """Returns once it is on disk, with the edit that undoes it."""

    def picture(self, photo_id: str, side: int) -> bytes:
        """A JPEG. Raises `KeyError` for an unknown id, and `UnreadableImage`."""
