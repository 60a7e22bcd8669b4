"""The errors that commands show without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class Busy(UserError):
    """Another process holds the folder."""


class Unavailable(UserError):
    """A download failed, and may work later."""


class Unfit(UserError):
    """A generator or its set failed a check, so training on it would be wasted."""


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and it saved a checkpoint first."""


def unknown_choice(kind: str, given: object, choices: Iterable[str]) -> UserError:
    """An error for a name that is not one of `choices`, with the nearest one if there is any."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(given), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {given!r}.{hint}\nValid choices: {', '.join(valid)}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:10], "...", names[-1]])


def is_out_of_memory(error: BaseException) -> bool:
    """XLA has no class for it, and words it in several ways."""
    text = str(error).lower()
    is_exhausted = "resource_exhausted" in text and any(w in text for w in ("memory", "allocat"))
    is_xlas = isinstance(error, RuntimeError | ValueError) and not isinstance(error, UserError)
    return is_xlas and (is_exhausted or "out of memory" in text)
