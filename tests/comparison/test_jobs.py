"""A comparison as numbered jobs, whose generator and set are made once and stored once."""

import collections
import contextlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import omada_jax
from omada_jax.commands import main
from omada_jax.comparison import schedule
from omada_jax.comparison.schedule import Schedule, Step
from omada_jax.errors import Stopped, UserError
from omada_jax.runs import reuse, workdir
from omada_jax.runtime import loop
from omada_jax.storage import artefacts, files
from tests.support import TINY, assert_trees_equal, logits_of, tiny_config

ROWS = ("--methods=base,omada", "--seeds=1", "--config.train.epochs=1")


def compare(folder, *flags):
    return main(["compare", f"--config={TINY}", f"--workdir={folder}", *ROWS, *flags])


def listed(capsys, folder, *flags):
    """Each job's state, kind, name and the jobs that it waits for."""
    capsys.readouterr()
    assert compare(folder, *flags, "--jobs") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == [str(number) for number in range(len(rows))]
    return [(*row[1:4], "".join(row[6:])) for row in rows]


def run_of(folder, row):
    return folder / "runs" / json.loads((folder / "comparison.json").read_text())["runs"][row][0]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    for number in (1, 2, 3, 0, 4):
        assert compare(folder, f"--job={number}") == 0
    return folder


@pytest.fixture
def copy(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy")


@pytest.fixture
def trainings(monkeypatch):
    """The tasks that take a step from now on."""
    started = []
    monitor = loop.Monitor
    monkeypatch.setattr(loop, "Monitor", lambda *a: started.append(a[1:3]) or monitor(*a))
    return started


@pytest.mark.slow
@pytest.mark.extended
def test_the_list_keeps_its_numbers_as_jobs_finish(swept, tmp_path, capsys):
    before, after = listed(capsys, tmp_path), listed(capsys, swept)
    assert [(state, kind, waits) for state, kind, _, waits in before] == [
        *[("ready", "run", ""), ("ready", "generator", ""), ("waiting", "set", "1")],
        *[("waiting", "run", "1,2"), ("waiting", "tables", "0,3")],
    ]
    assert after == [("finished", *row[1:]) for row in before]
    assert listed(capsys, swept, "--baseline=omada")[-1][0] == "ready"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_papers_table_has_one_generator_and_two_sets(tmp_path, capsys):
    flags = ["--table=omada", "--config.data.source=digits", "--config.data.ood_source="]
    assert main(["compare", *flags, "--seeds=1", f"--workdir={tmp_path}", "--jobs"]) == 0
    shown = capsys.readouterr()
    kinds = collections.Counter(line.split()[2] for line in shown.out.splitlines())
    assert kinds == {"generator": 1, "set": 2, "run": 14, "tables": 2} and "GPU" not in shown.err


@pytest.mark.slow
def test_the_table_of_baselines_trains_five_members_for_both_ensembles(tmp_path, capsys):
    flags = ["--table=baselines", "--config.data.source=digits", "--config.data.ood_source="]
    assert main(["compare", *flags, "--seeds=1", f"--workdir={tmp_path}", "--jobs"]) == 0
    kinds = collections.Counter(line.split()[2] for line in capsys.readouterr().out.splitlines())
    # With other data the table's two parts are the same runs.
    assert (kinds["run"], kinds["member"], kinds["tables"]) == (12, 5, 2)


@pytest.mark.slow
def test_teachers_and_ensembles_wait_for_the_runs_that_they_are_made_of(tmp_path, capsys):
    rows = "omada+attack.teachers=2,base+ensemble=deep,base,base+evaluation.bins=5"
    found = listed(capsys, tmp_path, f"--methods={rows}")
    assert [(kind, waits) for _, kind, _, waits in found] == [
        *[("generator", ""), ("member", ""), ("teacher", "1"), ("member", ""), ("teacher", "3")],
        *[("set", "0,2,4"), ("run", "0,2,4,5"), ("run", "1,3"), ("run", "1"), ("run", "1")],
        ("tables", "6,7,8,9"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "message"), [(5, "jobs 0 to 4"), (-1, "no job -1"), (3, "job 1, generator")]
)
def test_a_job_that_cannot_be_done_says_why(number, message, tmp_path, capsys):
    assert compare(tmp_path, "--job", str(number)) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("config.json"))


@pytest.mark.slow
def test_runs_refer_to_one_copy_wherever_the_comparison_goes(swept, copy, tmp_path):
    stored = sorted(path.parent.name.split("-")[0] for path in copy.rglob("arrays.npz"))
    assert stored == ["generator", "set"] and len(list(copy.glob("runs/*/*/generator/8"))) == 1
    (arrays,) = swept.glob("runs/set-*/artefacts/set-*/arrays.npz")
    (tmp_path / "link").symlink_to(run_of(copy, "omada"))
    run = omada_jax.open_run(tmp_path / "link")
    assert_trees_equal(vars(run.omada_set()), dict(np.load(arrays)))
    assert run.generator().decode(np.zeros((1, 4), np.float32)).shape == (1, 8, 8, 1)

    alone = omada_jax.open_run(shutil.move(run_of(copy, "omada"), tmp_path / "alone"))
    with pytest.raises(UserError, match=f"{arrays.parent.name}. That folder is not beside"):
        alone.omada_set()
    assert alone.classifier()


@pytest.mark.slow
def test_only_what_an_unfinished_run_lacks_is_missing(copy, tmp_path, capsys, trainings):
    keep = f"--keep={tmp_path / 'kept'}"
    assert compare(copy, keep, "--job=4") == 0
    assert [row[0] for row in listed(capsys, tmp_path / "new", keep)] == [
        *("finished", "unneeded", "unneeded", "finished", "ready")
    ]
    assert [compare(tmp_path / "new", keep, f"--job={n}") for n in (1, 3, 4)] == [0, 0, 0]
    assert (tmp_path / "new/comparison.html").exists() and not trainings

    next(copy.glob("runs/set-*/artefacts/set-*/arrays.npz")).write_bytes(b"PK")
    assert listed(capsys, copy)[2][0] == "unneeded"
    (run_of(copy, "omada") / "metrics.json").unlink()
    assert [row[0] for row in listed(capsys, copy)] == [
        *("finished", "finished", "ready", "waiting", "waiting")
    ]


@pytest.mark.slow
def test_an_unfit_generator_holds_back_new_runs_and_no_begun_one(copy, capsys, trainings):
    next(copy.glob("runs/generator-*/passed")).unlink()
    (run_of(copy, "omada") / "metrics.json").unlink()
    flags = ("--seeds=2", "--config.runtime.stop_if_unfit=true")
    assert compare(copy, *flags, "--job=1") == 3 and not trainings
    states = [row[0] for row in listed(capsys, copy, *flags)]
    assert (states[1], states[3], states[5]) == ("ready", "ready", "waiting")


@pytest.mark.slow
@pytest.mark.extended
def test_baselines_outlast_a_change_to_the_generator(swept, copy, trainings):
    assert compare(copy, "--methods=base", "--config.generator.steps=9") == 0
    assert run_of(copy, "base").name != run_of(swept, "base").name and not trainings
    np.testing.assert_array_equal(logits_of(run_of(copy, "base")), logits_of(run_of(swept, "base")))


@pytest.mark.slow
@pytest.mark.extended
def test_a_generator_that_a_run_began_is_taken_over(swept, tmp_path, monkeypatch, trainings):
    """Releases trained it in the folder of the first run that needed it."""
    with monkeypatch.context() as patch:
        (request := threading.Event()).set()
        patch.setattr(loop, "_stop_requests", lambda: contextlib.nullcontext(request))
        with pytest.raises(Stopped):
            omada_jax.train(tiny_config(train__epochs=1), tmp_path / "runs/begun")
    assert compare(tmp_path, "--job=1") == 0
    assert trainings == [("generator", 0), ("generator", 1)]
    (home,) = tmp_path.glob("runs/generator-*")
    made = (omada_jax.open_run(run).generator() for run in (home, run_of(swept, "omada")))
    assert_trees_equal(*(generator.variables for generator in made))


def test_a_job_waits_for_a_living_process_and_not_for_a_dead_one(tmp_path, monkeypatch):
    done, runs = [], files.absolute(tmp_path)

    def step(name, *after):
        return Step(
            "run",
            name,
            runs / name,
            lambda: name in done,
            lambda: done.append(name),
            after,
            is_goal=True,
        )

    first = step("first")
    for survives in (False, True):
        (other := workdir.lock(first.lock)).__enter__()

        def meanwhile(_seconds, other=other, survives=survives):
            assert "running" in Schedule([first]).describe()
            done.extend(["first"] * survives)
            other.__exit__(None, None, None)

        monkeypatch.setattr(schedule.time, "sleep", meanwhile)
        with contextlib.nullcontext() if survives else pytest.raises(UserError, match="job 0"):
            Schedule([step("second", first)]).do(1)
    assert done == ["first", "second"]


def test_of_runs_that_start_together_one_makes_what_all_need(tmp_path, monkeypatch):
    monkeypatch.setattr(reuse, "_SECONDS_BETWEEN_TRIES", 0.02)
    together, tries = threading.Barrier(5), []

    def make():
        tries.append(None)
        threading.Event().wait(0.1)
        if len(tries) == 1:
            raise Stopped
        return artefacts.Artefact({"x": np.arange(3)}, {})

    def run(seed):
        together.wait()
        with contextlib.suppress(Stopped):
            return reuse.obtain(files.absolute(tmp_path / str(seed)), "set", {"after": []}, make)

    with ThreadPoolExecutor(5) as pool:
        assert sum(found is not None for found in pool.map(run, range(5))) == 4
    assert len(tries) == 2 and len(list(tmp_path.rglob("arrays.npz"))) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == list("01234")
