"""A report's title, which says what the model tells apart."""

from collections.abc import Sequence

_LONGEST = 60


def title_of(data: str, class_names: Sequence[str]) -> str:
    """Such as "tiles: sound or cracked". Classes that are only numbered are counted instead."""
    count, named = len(class_names), list(class_names)
    while len(named) > 1 and len(", ".join(named)) > _LONGEST - 20 * (len(named) < count):
        named.pop()
    if len(named) < 2 or all(name.isdigit() for name in class_names):
        return f"{data}: {count:,} classes"
    if len(named) == count:
        return f"{data}: {', '.join(named[:-1])} or {named[-1]}"
    more = count - len(named)
    return f"{data}: {', '.join(named)} and {more:,} more class{'es' * (more > 1)}"
