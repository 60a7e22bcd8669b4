"""A promise, as it is stored and as it is put to people."""

import dataclasses
from typing import Literal

Kind = Literal["error", "miss", "coverage", "cost"]


@dataclasses.dataclass(frozen=True)
class Promise:
    """One that is not `made` is met by answering nothing, or by keeping the class in every set.

    Attributes:
      bound: The most errors, misses or cost a row, or the least coverage.
      risk: The chance that it does not hold. None if it holds on average.
      rows: The held-out rows that it rests on.
      of_class: The one true class that it is about.
      rows_needed: About how many such rows it would take, if it is not made and more would help.
    """

    kind: Kind
    bound: float
    risk: float | None
    rows: int
    of_class: str | None = None
    made: bool = True
    rows_needed: int | None = None

    @property
    def claim(self) -> str:
        share, name = f"{100 * self.bound:.6g}%", repr(self.of_class)
        if self.kind == "error":
            return f"at most {share} of accepted answers are wrong"
        if self.kind == "miss":
            return f"at most {share} of the true {name} are accepted as another class"
        if self.kind == "cost":
            return f"the mean cost is at most {self.bound:.3g}"
        whose = "the true class" if self.of_class is None else f"a true {name}"
        return f"the set holds {whose} at least {share} of the time"

    @property
    def text(self) -> str:
        labels = f"{self.rows:,} held-out labels" + " of that class" * (self.of_class is not None)
        if self.made:
            how = "on average" if self.risk is None else f"at a risk of {self.risk:g}"
            return f"Promised from {labels}, {how}: {self.claim}."
        if self.rows_needed:
            why = f"{labels} are too few, and it would take about {self.rows_needed:,}"
        else:
            why = f"among {labels}, even confident answers are wrong too often for more to help"
        instead = "Every answer goes to review"
        if self.kind == "coverage":
            instead = f"Every set holds {'every' if self.of_class is None else 'that'} class"
        return f"Cannot promise that {self.claim}: {why}. {instead}."
