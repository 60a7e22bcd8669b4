"""How an image came to have its label, which decides whether it may support a promise."""

import enum


class LabelOrigin(enum.IntEnum):
    """In a table, the column `origin` holds these names in lower case."""

    RANDOM = 0  # A person labelled an image that is as typical as any other.
    CHOSEN = 1  # It was picked for being hard, so errors on such images are too frequent.
    SUGGESTED = 2  # A model gave the label, so errors on such images are too rare.

    @property
    def word(self) -> str:
        return self.name.lower()


ORIGIN_NAMED = {origin.word: origin for origin in LabelOrigin}
