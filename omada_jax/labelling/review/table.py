"""A table under review. It is never changed: the answers go into a copy beside it."""

import hashlib
import logging
from pathlib import Path

from omada_jax.data.sources.image_files import place_of
from omada_jax.data.tables import image_table
from omada_jax.errors import UserError
from omada_jax.labelling.page.messages import PASSED, Answers
from omada_jax.labelling.review.images import images_of
from omada_jax.labelling.review.kinds import Kind, Question, kind_of
from omada_jax.storage import edits, outputs
from omada_jax.storage.cells import word_of
from omada_jax.storage.csv_text import csv_text, unguarded

SUFFIX = ".reviewed.csv"
_logger = logging.getLogger(__name__)


def _open(path: Path) -> Kind:
    return kind_of(*image_table.open_sheet(path, least_columns=1))


class ReviewedTable:
    """Attributes:
    questions: By id, in the order in which they are shown. A file has one, in however many rows.
    titles, rows: The saved table before any answer is written in, by the original's row.
    given: The answers that the original has itself.
    """

    def __init__(self, path: Path, data: str = ""):
        self.kind = kind = _open(path)
        is_copy = path.name.lower().endswith(SUFFIX)
        self.saved = path if is_copy else path.with_name(path.stem + SUFFIX)
        self.images, self.names = images_of(kind, data), _names(kind)
        self.asked: dict[int, tuple[str, Question]] = {
            each.row: (_id_of(self.names[each.row]), each) for each in kind.questions()
        }
        self.questions: dict[str, Question] = {}
        for question_id, question in self.asked.values():
            self.questions.setdefault(question_id, question)
        self.given = _answers_by_id(kind)

        words = list(map(word_of, kind.sheet.titles))
        wanted = {title: "" for cells in kind.outcomes.values() for title in cells} | {**kind.added}
        added = {title: value for title, value in wanted.items() if title not in words}
        self.titles, width = [*kind.sheet.titles, *added], len(words)
        self.columns = {title: [*words, *added].index(title) for title in wanted}
        self.rows = {
            row: [*(cells + [""] * width)[:width], *added.values()]
            for row, (_, cells) in enumerate(kind.sheet.rows)
            if kind.keeps_all or row in self.asked
        }
        if "label" in added:  # The original has its labels under another title.
            self.given, self._start = dict.fromkeys(self.given), self.given
        else:
            self._start = self.given

    def stored(self) -> dict[str, str | None]:
        """The answers so far. A copy that has answers for other files is moved aside, and kept."""
        found = _answers_by_id(_open(self.saved)) if self.saved.exists() else {}
        answers = {each: found.get(each, self._start.get(each)) for each in self.questions}
        if any(answer is not None and each not in answers for each, answer in found.items()):
            edits.set_aside(self.saved)
            self.save(answers)
        return answers

    def answers_from(self, path: Path) -> dict[str, str]:
        """From a table that a colleague has sent back, or from Label Studio's export."""
        kind = _open(path)
        places = {
            place_of(image): question_id
            for question_id, question in self.questions.items()
            if isinstance(image := self.images.rows[question.row], str)
        }
        answers, names = kind.answers(), _names(kind)
        found, others = dict[str, str](), 0
        for row in (question.row for question in kind.questions()):
            if (answer := answers[row]) is not None:
                question_id = places.get(place_of(names[row]), _id_of(names[row]))
                others += question_id not in self.questions
                found |= {question_id: answer} if question_id in self.questions else {}
        if not found:
            raise UserError(f"{path} has no answers for the photos of {self.kind.sheet.path}.")
        if others:
            _logger.warning(
                "%d answers in %s are for other photos, and are not used.", others, path
            )
        return found

    def save(self, answers: Answers) -> None:
        """`desks.js` writes the same table, where there is no server."""
        rows = [self._filled(row, cells, answers) for row, cells in self.rows.items()]
        with outputs.writing(self.saved) as file:
            file.write(csv_text([self.titles, *rows]).encode("utf-8-sig"))

    def _filled(self, row: int, cells: list[str], answers: Answers) -> list[str]:
        question_id, question = self.asked.get(row, ("", None))
        if not question or (answer := answers[question_id]) == self.given[question_id]:
            return cells
        outcome = {None: "none", PASSED: "passed"}.get(answer)
        outcome = outcome or ("same" if answer == question.held else "other")
        filled = list(cells)
        for title, value in self.kind.outcomes[outcome].items():
            filled[self.columns[title]] = str(answer) if value is None else value
        return filled


def _names(kind: Kind) -> list[str]:
    return list(map(unguarded, kind.sheet.filled(kind.column, "path")))


def _id_of(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:16]


def _answers_by_id(kind: Kind) -> dict[str, str | None]:
    answers, names = kind.answers(), _names(kind)
    found: dict[str, str | None] = {}
    for row in (question.row for question in kind.questions()):
        if found.get(question_id := _id_of(names[row])) is None:
            found[question_id] = answers[row]
    return found
