"""Notebook controls for scrubbing along an attack path, with Mixup beside it.

A path is computed when it is chosen. Scrubbing then only swaps a few kilobytes of HTML.
"""

import contextlib
import html
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from omada_jax.data.images.pictures import UnreadableImage
from omada_jax.errors import UserError
from omada_jax.omada.attack.ends import background_of
from omada_jax.omada.attack.explore import Exploration, Explorer
from omada_jax.reports.path_drawing import Drawing

_UPLOADED = -1  # In the place of a source's class.
_GOALS = [("the class", "class"), ("the boundary with", "boundary"), ("the boundary of", "pair")]
_MOST_STEPS = 20_000


class PathWidget:
    """Show it as the last line of a cell. Setting a control's `value` is the same as moving it.

    Attributes:
      exploration: The path on show.
    """

    def __init__(self, explorer: Explorer, frames: int = 41):
        try:
            import ipywidgets as widgets
        except ImportError:
            raise UserError(
                "The widget needs ipywidgets. In your checkout, run: pip install '.[notebook]'"
            ) from None
        if frames < 2:
            raise UserError(f"A path needs 2 frames or more, not {frames}.")
        self._explorer, self._frames = explorer, frames
        self._labels = explorer.dataset.train.labels
        names = explorer.dataset.class_names
        classes = self._classes = [(names[k], int(k)) for k in np.unique(self._labels)]
        if len(classes) < 2:
            raise UserError(f"A path needs two classes, and every image is of {classes[0][0]}.")

        def look(width: int, label: int = 60) -> dict[str, Any]:
            return {
                "layout": {"width": f"{width}px", "max_width": "95%", "margin": "2px 12px 2px 0"},
                "style": {"description_width": f"{label}px"},
            }

        self.source_class = widgets.Dropdown(options=classes, description="From", **look(230))
        self.image = widgets.IntSlider(
            1, min=1, description="Image", continuous_update=False, **look(260, 44)
        )
        self.invert = widgets.Checkbox(
            description="Invert light and dark", indent=False, **look(260)
        )
        self.upload = widgets.FileUpload(description="Your picture", layout=look(150)["layout"])
        self.goal = widgets.Dropdown(options=_GOALS, description="To", **look(230))
        self.target_class = widgets.Dropdown(options=classes, index=1, **look(140))
        self.second_class = widgets.Dropdown(
            options=classes, index=2 % len(classes), description="and", **look(175, 26)
        )
        self.steps = widgets.BoundedIntText(
            explorer.steps,
            min=1,
            max=max(_MOST_STEPS, explorer.steps),
            description="Steps",
            **look(160),
        )
        self.step_size = widgets.FloatText(
            explorer.step_size, step=0.001, description="Step size", **look(160)
        )
        self.whole = widgets.Checkbox(description="Go on after arrival", indent=False, **look(170))
        self.position = widgets.IntSlider(
            max=frames - 1, description="Path", readout=False, **look(520)
        )
        play = widgets.Play(max=frames - 1, interval=120, show_repeat=False, **look(130))
        widgets.jslink((play, "value"), (self.position, "value"))
        self._given, self.message, self.view = widgets.HTML(), widgets.HTML(), widgets.HTML()
        rows = (
            [self.source_class, self.image, self.invert, self.upload],
            [self.goal, self.target_class, self.second_class],
            [self.steps, self.step_size, self.whole],
        )
        wrapping = {"flex_flow": "row wrap"}
        choices = widgets.VBox([widgets.HBox(row, layout=wrapping) for row in rows])
        self.box = widgets.VBox(
            [
                widgets.HBox([choices, self._given], layout=wrapping),
                widgets.HBox([self.position, play], layout=wrapping),
                self.message,
                self.view,
            ]
        )

        self._adjusting, self._picture = False, b""
        self._lay_out()
        self._keep(self._attack())
        for control in (*rows[0][:-1], *rows[1], *rows[2]):
            control.observe(self._choose, "value")
        self.upload.observe(self._receive, "value")
        self.position.observe(self._show, "value")

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.box)

    def _receive(self, change: Any) -> None:
        # Colab has ipywidgets 7, which keeps the files in a dictionary.
        for file in change.new.values() if isinstance(change.new, dict) else change.new:
            self._picture = bytes(file["content"])
            with self._adjusted():
                self.source_class.options = [*self._classes, ("your picture", _UPLOADED)]
                self.source_class.value = _UPLOADED
                self.invert.value = self._is_negative()
            self._choose()

    def _is_negative(self) -> bool:
        """Whether the picture's background is light where the data's is dark, or the reverse."""
        images, framing = self._explorer.dataset.train.images, self._explorer.dataset.preprocessing
        usual = np.median([background_of(x, framing) for x in images[:: -(-len(images) // 50)]])
        with contextlib.suppress(UserError), self._picture_file() as path:
            own = background_of(path, framing)
            return bool(not 64 < usual < 192 and abs(own - usual) > 128)
        return False

    @contextlib.contextmanager
    def _picture_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "picture").write_bytes(self._picture)
            yield Path(folder, "picture")

    def _choose(self, change: Any = None) -> None:
        if self._adjusting:
            return
        with self._adjusted():
            if change is not None:
                self._part_ends(change)
            self._lay_out()
        # An exception would go to the notebook's log, where nobody looks.
        try:
            self._keep(self._attack())
        except UnreadableImage as error:
            self._refuse(f"Cannot read your picture: {error.reason}. Upload another.")
        except UserError as error:
            self._refuse(str(error))

    @contextlib.contextmanager
    def _adjusted(self) -> Iterator[None]:
        """The controls that the block sets would each start an attack of their own."""
        self._adjusting = True
        try:
            yield
        finally:
            self._adjusting = False

    def _part_ends(self, change: Any) -> None:
        """Choosing the class at the other end turns the path round."""
        source, target, second = self.source_class, self.target_class, self.second_class
        other = second if self.goal.value == "pair" else source
        if other.value == target.value:
            moved = other if change.owner is not other else target
            spare = [k for _, k in self._classes if k != target.value]
            was_class = change.owner in (other, target) and change.old in spare
            moved.value = change.old if was_class else spare[0]

    def _lay_out(self) -> None:
        is_own = self.source_class.value == _UPLOADED
        if not is_own:
            self.image.max = int((self._labels == self.source_class.value).sum())
        for control, is_shown in (
            (self.image, not is_own),
            (self.invert, is_own),
            (self.second_class, self.goal.value == "pair"),
        ):
            control.layout.display = None if is_shown else "none"

    def _attack(self) -> Exploration:
        target = self.target_class.value
        settings = {
            "target": (target, self.second_class.value) if self.goal.value == "pair" else target,
            "boundary": self.goal.value == "boundary",
            "frames": self._frames,
            "whole": self.whole.value,
            "steps": self.steps.value,
            "step_size": self.step_size.value,
        }
        if self.source_class.value != _UPLOADED:
            rows = np.flatnonzero(self._labels == self.source_class.value)
            return self._explorer.attack(rows[self.image.value - 1], **settings)
        with self._picture_file() as path:
            return self._explorer.attack(path, invert=self.invert.value, **settings)

    def _keep(self, found: Exploration) -> None:
        self.exploration, notes = found, []
        self._drawing: Drawing | None = Drawing(found)
        self._given.value = f"<small>The generator was given</small>{self._drawing.source()}"
        if self.source_class.value == _UPLOADED:
            name = found.class_names[found.source_class]
            notes.append(f"The latent classifier takes your picture for: {name}.")
        if not found.arrived:
            notes.append("The path does not reach its target. Try more steps or another step size.")
        self._say(" ".join(notes), "inherit")
        self._show()

    def _refuse(self, text: str) -> None:
        """The last path goes, since it is not the one that the controls describe."""
        self._drawing, self._given.value, self.view.value = None, "", ""
        self._say(text, "#d55e00")

    def _say(self, text: str, colour: str) -> None:
        self.message.value = text and (
            f'<div class="tex2jax_ignore mathjax_ignore" role="status" style="color:{colour}">'
            f"{html.escape(text)}</div>"
        )

    def _show(self, _change: Any = None) -> None:
        if self._drawing:
            self.view.value = self._drawing.frame(self.position.value)
