"""Each kind of table that can be reviewed: which rows to show, and what an answer writes."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.sources.corrections import EXCLUDE, KEEP, RELABEL
from omada_jax.data.tables import own_tables
from omada_jax.data.tables.sheets import Sheet, has_title
from omada_jax.decision.rule import CHECK
from omada_jax.errors import UserError
from omada_jax.labelling.page.messages import PASSED
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import WRONG_WORDS, is_number, loose_name, number_in
from omada_jax.storage.csv_text import unguarded

# The cells to fill, by title. None stands for the answer itself.
Cells = Mapping[str, str | None]


class Question(NamedTuple):
    """One row to show. An answer is the `same` if it is `held`, the class that the row has now."""

    row: int
    heading: tuple[str, str]  # The title and the note of its group.
    suggested: str = ""
    held: str = ""
    shows_held: bool = False


class Kind:
    """Attributes:
    outcomes: What is written for `none`, `passed`, the `same` class and an `other`.
    added: Columns that the saved table gains, with the value that they start with.
    keeps_all: Whether the saved table also has the rows that are not shown.
    """

    title: ClassVar[str]
    outcomes: ClassVar[Mapping[str, Cells]]
    added: ClassVar[Mapping[str, str]] = {}
    passing: ClassVar[str] = ""
    keeps_all: ClassVar[bool] = True
    can_add: ClassVar[bool] = True

    def __init__(self, sheet: Sheet, column: int):
        self.sheet, self.column = sheet, column

    def cells(self, word: str) -> list[str]:
        return list(map(unguarded, self.sheet.cells(word)))

    def questions(self) -> list[Question]:
        raise NotImplementedError

    def answers(self) -> list[str | None]:
        """Those that each row has already."""
        raise NotImplementedError

    def classes(self) -> list[str]:
        raise NotImplementedError

    def next_steps(self, saved: str) -> list[str]:
        return [f"To train on them: omada train EARLIER_LABELS {saved}"]


class Labels(Kind):
    """Any table of files and labels, such as that of `omada suggest`."""

    title = "Photos to label"
    outcomes: ClassVar = {"none": {"label": ""}, "same": {"label": None}, "other": {"label": None}}

    def questions(self) -> list[Question]:
        origins = own_tables.origins_in(self.sheet)
        random = ("Random photos", "These measure the model, so they have no suggestion.")
        others = ("Photos", "Correct the wrong suggestions, and confirm the rest.")
        found = [
            Question(row, random)
            if origins and origins[row] == LabelOrigin.RANDOM
            else Question(row, others if suggested else ("Photos", ""), suggested)
            for row, suggested in enumerate(self.cells("suggested"))
        ]
        return sorted(found, key=lambda question: question.heading == random)

    def answers(self) -> list[str | None]:
        found = own_tables.labels_with_origins(self.sheet, DataSettings(), {self.column}).rows
        if not all(label is None or isinstance(label, str) for label in found):
            raise UserError(f"{self.sheet.path} has votes or shares.\nGive each image one class.")
        return [None if label is None else str(label) for label in found]

    def classes(self) -> list[str]:
        return self.cells("suggested")


class Strangers(Labels):
    """The table of `omada predict --strangers`."""

    title = "Unfamiliar photos"
    added: ClassVar = {"origin": LabelOrigin.CHOSEN.word}

    def questions(self) -> list[Question]:
        note = "If they show one kind of thing, select them all and give it a name."
        return [
            Question(row, (f"Group {cluster}", note) if cluster else ("In no group", ""))
            for row, cluster in enumerate(self.cells("cluster"))
        ]

    def classes(self) -> list[str]:
        return self.cells("takenfor")


class ModelsAnswers(Kind):
    """The table of `omada predict` or `omada serve --keep`. `label` stays the model's answer."""

    title = "Answers to review"
    outcomes: ClassVar = {
        "none": {"truth": "", "correct": ""},
        "passed": {"truth": "", "correct": "no"},
        "same": {"truth": None, "correct": "yes"},
        "other": {"truth": None, "correct": "no"},
    }
    added: ClassVar = {"truth": "", "correct": "", "origin": LabelOrigin.CHOSEN.word}
    passing, keeps_all = "None of these", False
    _HEADINGS: ClassVar = {
        CHECK: ("Spot checks", "These test the promise, so the model's answers are hidden."),
        "review": ("Sent to review", "Correct the wrong suggestions, and confirm the rest."),
        "unfamiliar": ("Unfamiliar", "These may show a class that the model does not know."),
        "": ("Answers", "The least confident come first."),
    }

    def questions(self) -> list[Question]:
        actions, labels = list(map(str.casefold, self.cells("action"))), self.cells("label")
        confidence = [number_in(c) if is_number(c) else 0 for c in self.cells("confidence")]
        found = []
        for action, heading in self._HEADINGS.items():
            rows = [row for row, own in enumerate(actions) if own == action]
            # The order of spot checks must not tell of the model's answer either.
            rows.sort(key=lambda row: confidence[row] * (action != CHECK))
            is_shown = action in ("review", "")
            found += [Question(row, heading, labels[row] * is_shown, labels[row]) for row in rows]
        return found

    def answers(self) -> list[str | None]:
        verdicts = zip(self.cells("truth"), self.cells("correct"), strict=True)
        is_wrong = (loose_name(correct or truth) in WRONG_WORDS for truth, correct in verdicts)
        truths = zip(own_tables.truths_in(self.sheet), is_wrong, strict=True)
        return [truth or (PASSED if wrong else None) for truth, wrong in truths]

    def classes(self) -> list[str]:
        return own_tables.classes_of_answers(self.sheet)

    def next_steps(self, saved: str) -> list[str]:
        has_checks = CHECK in map(str.casefold, self.cells("action"))
        monitor = [f"To test the promise: omada monitor MODEL {saved}"] * has_checks
        return [*monitor, *super().next_steps(saved)]


class Audit(Kind):
    """The table of `omada audit`."""

    title = "Labels to check"
    outcomes: ClassVar = {
        "none": {"truth": "", "action": KEEP},
        "passed": {"truth": "", "action": EXCLUDE},
        "same": {"truth": None, "action": KEEP},
        "other": {"truth": None, "action": RELABEL, "suggested": None},
    }
    added: ClassVar = {"truth": ""}
    passing, can_add = "Leave out", False
    _HEADINGS: ClassVar = {
        "label": ("Doubtful labels", "The likeliest mistakes come first. Hard photos show up too."),
        "outlier": (
            "Outliers",
            "These are least like the rest. Leave out those that do not belong.",
        ),
    }

    def questions(self) -> list[Question]:
        given, suggested = self.cells("given"), self.cells("suggested")
        first: dict[str, Question] = {}
        names = self.sheet.column(self.column)
        for row, finding in enumerate(self.cells("finding")):
            if heading := self._HEADINGS.get(finding.casefold()):
                question = Question(row, heading, suggested[row], given[row], shows_held=True)
                first.setdefault(names[row], question)
        return list(first.values())

    def answers(self) -> list[str | None]:
        rows = zip(*map(self.cells, ("action", "suggested", "truth")), strict=True)
        return [
            {RELABEL: suggested, EXCLUDE: PASSED}.get(action.casefold(), truth or None)
            for action, suggested, truth in rows
        ]

    def classes(self) -> list[str]:
        return [*self.cells("given"), *self.cells("suggested")]

    def next_steps(self, saved: str) -> list[str]:
        return [f"To use them, train again in a new workdir with --config.data.corrections={saved}"]


def kind_of(sheet: Sheet, column: int) -> Kind:
    if all(has_title(sheet.titles, [word]) for word in ("action", "given", "finding")):
        return Audit(sheet, column)
    if own_tables.is_of_answers(sheet):
        return ModelsAnswers(sheet, column)
    return (Strangers if own_tables.is_of_strangers(sheet) else Labels)(sheet, column)
