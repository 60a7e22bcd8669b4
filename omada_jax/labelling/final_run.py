"""The run that the page's button trains: `omada train` on a copy of the labels, as a process."""

import contextlib
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from omada_jax.data.tables import image_table
from omada_jax.decision import load_decision
from omada_jax.errors import UserError
from omada_jax.labelling import label_file
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.page.messages import Training
from omada_jax.storage import outputs


class FinalRun:
    """Run N is in `run-N`, and its labels and log are in `trained_on/N`.

    A run needs its table to stay as it is, while `labels.csv` goes on changing.
    """

    def __init__(self, workdir: Path, name: str, flags: Sequence[str]):
        self._workdir, self._flags = workdir, list(flags)
        self._name = re.sub(r"[^\w -]", "_", name) or "photos"
        begun = (path.name for path in workdir.glob("trained_on/*"))
        self._number = max(map(int, filter(str.isdecimal, begun)), default=0)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._process and self._process.poll() is None)

    @property
    def report(self) -> Path:
        return self._run / "report.html"

    @property
    def _run(self) -> Path:
        return self._workdir / f"run-{self._number}"

    @property
    def _table(self) -> Path:
        return self._workdir / "trained_on" / str(self._number) / f"{self._name}.csv"

    def start(self, labelled: Sequence[Entry], unlabelled: Sequence[str]) -> None:
        """With the labels and the flags of the last run, that one resumes."""
        if self.is_running:
            return
        asked = label_file.as_csv(labelled, self._table.parent), json.dumps(self._flags).encode()
        if not self._was_asked(len(labelled), *asked):
            self._number += 1
            entries = [*labelled, *(Entry(path, "", was_offered=False) for path in unlabelled)]
            with outputs.writing(self._table) as file:
                file.write(label_file.as_csv(entries, self._table.parent))
            outputs.write_text(self._table.with_name("flags.json"), json.dumps(self._flags))
        command = ["train", str(self._table), f"--workdir={self._run}", *self._flags]
        with outputs.explained(self._log), self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "omada_jax", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def _was_asked(self, labels: int, table: bytes, flags: bytes) -> bool:
        if not (stored := self._table.with_name("flags.json")).exists():
            return False
        is_as_many = sum(map(bool, image_table.open_sheet(self._table)[0].cells("label"))) == labels
        is_same = is_as_many and self._table.read_bytes().startswith(table)
        return is_same and stored.read_bytes() == flags

    @property
    def _log(self) -> Path:
        return self._table.with_name("train.log")

    def stop(self) -> None:
        if self._process and self.is_running:
            self._process.kill()  # A run survives that, and resumes.
            self._process.wait()

    def state(self) -> Training:
        if self.is_running:
            last = re.sub(r"\|.*\|", " ", (self._lines() or ["Starting."])[-1])
            return Training("running", last[:200])
        if self._process and self._process.returncode:
            text = "\n".join(self._lines())
            reason = text.rpartition("error: " if "error: " in text else "\n")[2]
            return Training("failed", f"Training stopped: {reason[:1000]}\nIts log is {self._log}.")
        if (self._run / "metrics.json").exists():
            return Training("done", f"The trained model is in {self._run}.{_shortfall(self._run)}")
        return Training("idle")

    def _lines(self) -> list[str]:
        text = self._log.read_text(encoding="utf-8", errors="replace")
        return [line for line in text.splitlines() if line.strip()]


def _shortfall(run: Path) -> str:
    """The run's head is not quite the page's, and one confident mistake can cost the promise."""
    with contextlib.suppress(UserError):  # The report says what is wrong with such a run.
        if any(p.kind == "error" and not p.made for p in load_decision(run).promises):
            return " It could not promise your target. Label a few more batches, and train again."
    return ""
