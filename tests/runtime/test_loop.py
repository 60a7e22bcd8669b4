"""The loop and its checkpoints, on a task that only counts."""

import errno
import json
import threading

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboardX.proto.event_pb2 import Event

from omada_jax.errors import UserError
from omada_jax.runtime import devices, loop
from omada_jax.storage import artefacts, checkpoints, files
from tests.support import run_loop


class Counting:
    name, steps, evaluate_every = "counting", 6, 2

    def __init__(self, bad_step=-1):
        self.taken = []
        self._add = devices.parallel(
            lambda total, step: (total + step, jnp.where(step == bad_step, jnp.nan, step))
        )

    def init(self):
        return loop.State(jnp.arange(500.0), {})

    def step(self, state, step):
        self.taken.append(step)
        state, loss = self._add(state, devices.broadcast(np.float32(step)))
        return state, {"loss": [loss]}

    def evaluate(self, state, step):
        return state, lambda host: (host, {"total": float(state[0, 0])})


def latest(folder):
    return checkpoints.read_latest(files.absolute(folder / "checkpoints" / "counting"))


def test_history_and_tensorboard_hold_the_mean_losses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history = run_loop(Counting(), "relative").history
    assert [tuple(row.values()) for row in history] == [(2, 0.5, 1), (4, 2.5, 6), (6, 4.5, 15)]
    (log,) = (tmp_path / "relative/tensorboard/counting").iterdir()
    content, losses = log.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        values = Event.FromString(content[12 : 12 + size]).summary.value
        losses += [value.simple_value for value in values if value.tag == "counting/loss"]
        content = content[16 + size :]
    assert losses == [0.5, 2.5, 4.5]


def test_steps_go_on_while_the_host_assesses(tmp_path):
    reached_the_end = threading.Event()

    class SlowToAssess(Counting):
        steps = 40

        def evaluate(self, state, step):
            if step == self.steps:
                reached_the_end.set()
            return state, lambda host: (host, {"in_time": reached_the_end.wait(60)})

    assert run_loop(SlowToAssess(), tmp_path).history[0]["in_time"]


def test_a_finished_run_takes_no_step(tmp_path):
    first, again = run_loop(Counting(), tmp_path), Counting()
    assert run_loop(again, tmp_path).history == first.history
    assert again.taken == []


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(UserError, match="non-finite at step 4"):
        run_loop(Counting(bad_step=3), tmp_path, checkpoint_seconds=0)
    assert latest(tmp_path).step == 3


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda p: p.write_bytes(b""), lambda p: p.unlink()])
@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path, caplog):
    whole = run_loop(Counting(), tmp_path, checkpoint_seconds=0)
    stored = [p for p in (tmp_path / "checkpoints/counting/6/arrays").rglob("d/*") if p.is_file()]
    for path in stored:
        damage(path)
    again = Counting()
    assert run_loop(again, tmp_path).history == whole.history
    assert again.taken == [5] and "damaged" in caplog.text
    np.testing.assert_array_equal(latest(tmp_path).arrays["device"], np.arange(500) + 15)


def test_training_does_not_start_over_on_top_of_unreadable_checkpoints(tmp_path):
    run_loop(Counting(), tmp_path)
    (tmp_path / "checkpoints/counting/6/record/metadata").write_text("{")
    with pytest.raises(UserError, match="No checkpoint"):
        run_loop(Counting(), tmp_path)


def test_a_checkpoint_from_a_later_release_is_refused(tmp_path):
    run_loop(Counting(), tmp_path)
    path = tmp_path / "checkpoints/counting/6/record/metadata"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        run_loop(Counting(), tmp_path)


@pytest.mark.parametrize("failing_step", [3, 6])
def test_a_save_that_fails_in_the_background_stops_the_run(
    failing_step, tmp_path, monkeypatch, caplog
):
    finalize = ocp.PyTreeCheckpointHandler.finalize

    def full_disk(self, directory):
        if directory.parent.name.startswith(str(failing_step)):
            raise OSError(errno.ENOSPC, "No space left on device")
        finalize(self, directory)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="the disk is full"):
        patch.setattr(ocp.PyTreeCheckpointHandler, "finalize", full_disk)
        run_loop(Counting(), tmp_path, checkpoint_seconds=0)
    assert latest(tmp_path).step == failing_step - 1
    assert "Traceback" not in caplog.text
    assert run_loop(Counting(), tmp_path).history[-1]["total"] == 15


def test_artefacts_are_made_once_and_only_whole_ones_are_used(tmp_path):
    made = []

    def obtain(run, **recipe):
        def make():
            made.append(run)
            return artefacts.Artefact({"x": np.arange(3)}, {})

        return artefacts.obtain(files.absolute(tmp_path / run), "set", recipe, make)

    for run, steps in (("a", 1), ("a", 1), ("b", 1), ("c", 2)):
        assert obtain(run, steps=steps).arrays["x"].tolist() == [0, 1, 2]
    assert made == ["a", "c"]
    next(tmp_path.glob("a/artefacts/*/manifest.json")).unlink()
    next(tmp_path.glob("b/artefacts/*/arrays.npz")).write_bytes(b"PK")
    obtain("d", steps=1)
    assert made == ["a", "c", "d"]
