"""What stands behind the page of `omada review`."""

import collections
import hashlib
import itertools
import os
import threading
from collections.abc import Sequence

from omada_jax.errors import UserError, unknown_choice
from omada_jax.labelling.classes import checked_name, spelt_as, with_added
from omada_jax.labelling.label_file import stamp
from omada_jax.labelling.page.messages import PAGE_SIZE, PASSED, Card, Edit, Group, View
from omada_jax.labelling.review.table import ReviewedTable


class ReviewDesk:
    """`pages` hold the questions' ids. `classes` are offered beside those that the table has."""

    def __init__(self, table: ReviewedTable, classes: Sequence[str] = ()):
        self.table, self._lock = table, threading.Lock()
        self.key = hashlib.sha256(os.fsencode(table.saved.resolve())).hexdigest()[:16]
        self.answers, self._stamp = table.stored(), stamp(table.saved)
        known = table.images.classes or sorted(set(filter(None, table.kind.classes())))
        self._classes = with_added(known, classes)
        self.pages: list[list[str]] = []
        for _, group in itertools.groupby(table.questions, lambda i: table.questions[i].heading):
            ids = list(group)
            # A short group shares its page with the one before.
            if self.pages and len(self.pages[-1]) + len(ids) <= PAGE_SIZE:
                ids = self.pages.pop() + ids
            self.pages += [
                ids[start : start + PAGE_SIZE] for start in range(0, len(ids), PAGE_SIZE)
            ]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys([*self._classes, *filter(None, self.answers.values())]))

    def _refresh(self) -> None:
        if (now := stamp(self.table.saved)) not in (self._stamp, None):
            self.answers, self._stamp = self.table.stored(), now

    def edit(self, edit: Edit) -> Edit:
        with self._lock:
            self._refresh()
            before, kind = self.classes, self.table.kind
            if edit.rename or not edit.answers.keys() <= self.answers.keys():
                raise UserError("This table has no such photo or class. Reload the page.")
            if PASSED in edit.answers.values() and not kind.passing:
                raise UserError("Give that photo a class, or no answer.")
            classes = with_added(before, [*edit.add, *filter(None, edit.answers.values())])
            if classes != before and not kind.can_add:
                raise unknown_choice("class", classes[-1], before)
            given = {i: a and spelt_as(checked_name(a), classes) for i, a in edit.answers.items()}
            undo = Edit(answers={i: self.answers[i] for i in given}, remove=classes[len(before) :])
            if given:
                self.table.save(answers := self.answers | given)
                self.answers, self._stamp = answers, stamp(self.table.saved)
            self._classes = [name for name in classes if name not in edit.remove]
            return undo

    def picture(self, photo_id: str, side: int) -> bytes:
        return self.table.images.picture(self.table.questions[photo_id].row, side)

    def groups(self, ids: Sequence[str]) -> list[Group]:
        def card(question_id: str) -> Card:
            question = self.table.questions[question_id]
            name, held = self.table.names[question.row], question.held * question.shows_held
            return Card(question_id, name, self.answers[question_id], question.suggested, held)

        by_heading = itertools.groupby(ids, lambda each: self.table.questions[each].heading)
        return [Group(*heading, list(map(card, own))) for heading, own in by_heading]

    def view(self, page: int) -> View:
        with self._lock:
            self._refresh()
        kind, counts = self.table.kind, collections.Counter(self.answers.values())
        page, saved = max(0, min(page, len(self.pages) - 1)), str(self.table.saved)
        return View(
            title=f"{kind.title}: {kind.sheet.path.name}",
            classes=[(name, counts[name]) for name in self.classes],
            groups=self.groups(self.pages[page] if self.pages else ()),
            page=page,
            pages=max(1, len(self.pages)),
            done=len(self.answers) - counts[None],
            total=len(self.answers),
            sentences=[f"Your answers are saved in {saved}.", *kind.next_steps(saved)],
            passing=kind.passing,
            can_add=kind.can_add,
            is_ready=not counts[None],
        )
