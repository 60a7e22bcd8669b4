"""All that a person has said about a folder's photos, kept in a workdir.

`labels.csv` has the labels. `labelling.json` has the rest: the order of the classes, the skipped
photos and the open batch. Each change is on disk before it shows in memory.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from omada_jax.errors import UserError
from omada_jax.labelling import label_file
from omada_jax.labelling.adviser import Suggestion
from omada_jax.labelling.classes import checked_name, spelt_as, with_added
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.page.messages import PASSED, Edit
from omada_jax.labelling.photos import Photos
from omada_jax.storage import outputs
from omada_jax.storage.formats import check_format

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class State:
    """Photos go by their ids. `batch` has the suggested class of each.

    With `former_names`, an answer from a tab that has not seen a renaming still finds its class.
    """

    classes: Sequence[str] = ()
    former_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    skipped: Sequence[str] = ()
    batch: Mapping[str, str] = dataclasses.field(default_factory=dict)
    batch_number: int = 0


class Records:
    """`entries` and `state` are replaced and never changed, so any thread may read them."""

    def __init__(self, workdir: Path, photos: Photos):
        self.table, self._file = workdir / "labels.csv", workdir / "labelling.json"
        self._photos = photos
        self._stamp: tuple[int, int] | None = None
        self.entries: dict[str, Entry] = {}
        self.state = self._read_state() if self._file.exists() else State()
        self.refresh()

    def _read_state(self) -> State:
        try:
            stored = json.loads(self._file.read_bytes())
            version = stored.pop("format_version")
            state = State(**stored) if version == FORMAT_VERSION else State()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"{self._file} is damaged. Remove it: your labels are in {self.table.name}, and "
                "only the list of skipped photos is lost."
            ) from None
        check_format(version, FORMAT_VERSION, self._file)
        return state

    def refresh(self) -> None:
        """Takes in what a person has saved from a spreadsheet meanwhile."""
        if (stamp := label_file.stamp(self.table)) not in (self._stamp, None):
            self.entries, self._stamp = label_file.read([self.table], self._photos), stamp

    @property
    def classes(self) -> list[str]:
        labels = filter(None, (entry.label for entry in self.entries.values()))
        return list(dict.fromkeys([*self.state.classes, *labels]))

    def answers(self) -> dict[str, str]:
        """By id, the skipped photos and then the labelled ones, each the oldest first."""
        known = (each for each in self.state.skipped if each in self._photos.by_id)
        return dict.fromkeys(known, PASSED) | {
            photo.id: entry.label
            for entry in self.entries.values()
            if entry.label and (photo := self._photos.by_path.get(entry.path))
        }

    def open_batch(self, batch: Sequence[Suggestion]) -> None:
        suggested = {each.photo.id: each.suggested for each in batch}
        number = self.state.batch_number + 1
        state = dataclasses.replace(self.state, batch=suggested, batch_number=number)
        self._save(self.entries, state)

    def edit(self, edit: Edit) -> Edit:
        """Returns the edit that undoes it."""
        self.refresh()
        before, entries, state = self.answers(), dict(self.entries), self.state
        classes = with_added(self.classes, edit.add)
        former = {old: new for old, new in state.former_names.items() if old not in classes}
        skipped, batch = dict.fromkeys(state.skipped), dict(state.batch)
        for photo_id, answer in edit.answers.items():
            if not (photo := self._photos.by_id.get(photo_id)):
                raise UserError("That photo is no longer in the folder. Reload the page.")
            skipped.pop(photo_id, None)
            entry = entries.get(photo.path)
            if answer:
                classes = with_added(classes, [name := former.get(answer, answer)])
                if not (entry and entry.label):
                    more = entry.more if entry else {}
                    entry = Entry(photo.path, "", Suggestion(photo).origin, more=more)
                entries[photo.path] = entry._replace(label=spelt_as(checked_name(name), classes))
                continue
            if entry and entry.more:
                entries[photo.path] = entry._replace(label="", was_offered=False)
            else:
                entries.pop(photo.path, None)
            if answer == PASSED:
                skipped[photo_id] = None
            else:  # So that an undone answer comes back into view.
                batch.setdefault(photo_id, "")
        undo = Edit(
            answers={photo_id: before.get(photo_id) for photo_id in edit.answers},
            remove=[name for name in classes if name not in self.classes],
        )
        used = {entry.label for entry in entries.values()}
        classes = [name for name in classes if name in used or name not in edit.remove]
        self._save(entries, State(classes, former, [*skipped], batch, state.batch_number))
        return self._rename(*edit.rename) if edit.rename else undo

    def _rename(self, old: str, new: str) -> Edit:
        if old not in self.classes:
            raise UserError(f"There is no class {old!r} here any more.")
        others = [name for name in self.classes if name != old]
        new, state = spelt_as(checked_name(new), others), self.state
        undo = Edit(rename=(new, old))
        if new in others:
            undo = Edit([old], {i: old for i, name in self.answers().items() if name == old})

        def renamed(name: str) -> str:
            return new if name == old else name

        former = {k: renamed(v) for k, v in {**state.former_names, old: new}.items() if k != new}
        self._save(
            {path: e._replace(label=renamed(e.label)) for path, e in self.entries.items()},
            dataclasses.replace(
                state,
                classes=others if new in others else list(map(renamed, self.classes)),
                former_names=former,
                batch={photo_id: renamed(name) for photo_id, name in state.batch.items()},
            ),
        )
        return undo

    def _save(self, entries: dict[str, Entry], state: State) -> None:
        if entries != self.entries or not self.table.exists():
            with outputs.writing(self.table) as file:
                file.write(label_file.as_csv(entries.values(), self.table.parent))
            self.entries, self._stamp = entries, label_file.stamp(self.table)
        if state != self.state:
            stored = {"format_version": FORMAT_VERSION, **vars(state)}
            outputs.write_text(self._file, json.dumps(stored))
            self.state = state
