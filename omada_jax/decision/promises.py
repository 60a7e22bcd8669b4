"""A promise, as it is stored and as it is put to people."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from omada_jax.errors import listed

Kind = Literal["error", "miss", "coverage", "cost", "class_error"]


@dataclasses.dataclass(frozen=True)
class Promise:
    """One that is not `made` is met by answering nothing, or by keeping the class in every set.

    Attributes:
      bound: The most errors, misses or cost a row, or the least coverage.
      risk: The chance that it does not hold. None if it holds on average.
      rows: The held-out rows that it rests on. A group of rows counts once, here and below.
      of_class: The one true class that it is about, or for `class_error` the one answer.
      rows_needed: About how many such rows it would take, if it is not made and more would help.
      rows_fewest, rows_most: Its likely range, if it depends on an error rate that was estimated.
      best_bound: The best that these rows can promise instead.
      rows_in_groups: How many rows those groups hold, if any holds several.
    """

    kind: Kind
    bound: float
    risk: float | None
    rows: int
    of_class: str | None = None
    made: bool = True
    rows_needed: int | None = None
    rows_fewest: int | None = None
    rows_most: int | None = None
    best_bound: float | None = None
    rows_in_groups: int | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Promise":
        return cls(**{f.name: stored[f.name] for f in dataclasses.fields(cls) if f.name in stored})

    @property
    def share(self) -> str:
        return f"{100 * self.bound:.6g}%"

    @property
    def assurance(self) -> str:
        return "on average" if self.risk is None else f"at a risk of {self.risk:g}"

    @property
    def claim(self) -> str:
        share, name = self.share, repr(self.of_class)
        if self.kind == "error":
            return f"at most {share} of accepted answers are wrong"
        if self.kind == "class_error":
            return f"at most {share} of the accepted answers {name} are wrong"
        if self.kind == "miss":
            return f"at most {share} of the true {name} are accepted as another class"
        if self.kind == "cost":
            return f"the mean cost is at most {self.bound:.3g}"
        whose = "the true class" if self.of_class is None else f"a true {name}"
        return f"the set holds {whose} at least {share} of the time"

    @property
    def text(self) -> str:
        labels = f"{self.rows:,} held-out labels"
        if self.rows_in_groups:
            groups = f"{self.rows:,} group{'s' * (self.rows != 1)}"
            labels = f"{self.rows_in_groups:,} held-out labels in {groups}"
        if self.of_class is not None:
            labels += " with that answer" if self.kind == "class_error" else " of that class"
        if self.made:
            return f"Promised from {labels}, {self.assurance}: {self.claim}."
        if self.rows_needed:
            why = f"{labels} are too few, and it would take {self._labels_needed}"
        else:
            why = f"among {labels}, even confident answers are wrong too often for more to help"
        instead = f"Every {'such ' * (self.kind == 'class_error')}answer goes to review."
        if self.kind == "coverage":
            instead = f"Every set holds {'every' if self.of_class is None else 'that'} class."
        if self.best_bound:
            best = dataclasses.replace(self, bound=self.best_bound)
            instead += f" The best promise that these labels allow is that {best.claim}."
        return f"Cannot promise that {self.claim}: {why}. {instead}"

    @property
    def _labels_needed(self) -> str:
        unit = " groups" * bool(self.rows_in_groups)
        if not self.rows_fewest:
            return f"about {self.rows_needed:,}{unit}"
        span = " to ".join(f"{n:,}" for n in dict.fromkeys([self.rows_fewest, self.rows_most]) if n)
        return (
            f"about {span}{unit} in all, or more if the model's error rate is very near the target"
        )


def absence_warning(class_names: Sequence[str]) -> str:
    return (
        f"The held-out labels have no row of {listed(list(map(repr, class_names)))}. The promises "
        "assume that such rows never occur. If they do, label some and calibrate again."
    )
