"""A comparison under slurm.sh, on a stand-in for Slurm."""

import json
import os
import sys

import pytest

from tests.launch.slurm_stand_in import Cluster
from tests.support import TINY

pytestmark = pytest.mark.slow

AFTER = {0: [], 1: [], 2: [1], 3: [1], 4: [1, 2], 5: [1, 2], 6: [1, 3], 7: [0, 4, 5, 6]}
# Job N ends with the statuses in $ENDS_N, one for each start, and then with 0.
OMADA = """
if [[ ${*: -1} == --jobs ]]; then
  [[ ! $BROKEN ]] || exit 1
  while read -r n kind after; do
    [[ -e $BOX/done$n ]] && state=finished || state=waiting
    echo "$n  $state  $kind  name$n  ${after:+waits for $after}"
  done <"$BOX/graph"
  exit
fi
printf '%s\\n' "$@" >"$BOX/flags"
n=${*: -1}; n=${n#--job=}; echo "$n" >>"$BOX/starts"
name=ENDS_$n; ends=(${!name}); status=${ends[$(grep -cx "$n" "$BOX/starts") - 1]:-0}
[[ $status != killed ]] || kill -KILL $$
((status)) || touch "$BOX/done$n"
exit "$status"
"""
FLAGS = ("--table=omada", "--workdir=it's 100%a table")


@pytest.fixture
def cluster(box):
    box.stub("omada", OMADA)
    box.env["PYTHON"] = "omada"
    rows = (f"{n} {'tables' if n == 7 else 'run'} {','.join(map(str, AFTER[n]))}\n" for n in AFTER)
    (box.folder / "graph").write_text("".join(rows))
    return Cluster(box.folder).install()


def sweep(box, cluster, *options, flags=FLAGS):
    """The jobs that started, in their order."""
    before = len(box.lines("starts"))
    result = box.run("slurm.sh", *options, "--", "compare", *flags)
    assert result.returncode == 0, result.stderr
    cluster.drain(box.env, box.folder)
    return [int(number) for number in box.lines("starts")[before:]]


def states(cluster):
    return sorted(job["state"] for job in cluster.jobs.values())


@pytest.mark.parametrize("size", [1001, 3])
def test_each_job_runs_once_and_after_what_it_waits_for(box, cluster, size):
    box.env["MAX_ARRAY_SIZE"] = str(size)
    started = sweep(box, cluster, f"--array-size={size}", "--at-once=2", "--time=1:00:00")
    assert sorted(started) == list(AFTER)
    assert all(started.index(earlier) < started.index(n) for n in AFTER for earlier in AFTER[n])
    assert box.lines("flags") == ["-m", "omada_jax", "compare", *FLAGS, "--job=7"]
    first = next(iter(cluster.jobs.values()))["options"]
    assert (first["array"], first["time"], first["signal"]) == ("0,1%2", "1:00:00", "TERM@300")
    assert len(list(box.folder.glob("it's 100%a table/slurm/*.log"))) == len(AFTER)
    assert sweep(box, cluster) == []


def test_a_job_that_dies_is_taken_up_again_and_alone(box, cluster):
    box.env.update(ENDS_0="75 143", ENDS_1="killed 75", ENDS_5="killed")
    assert sorted(sweep(box, cluster)) == [0, 0, 0, 1, 1, 1, 2, 3, 4, 5, 5, 6, 7]
    assert set(states(cluster)) == {"COMPLETED"}


@pytest.mark.parametrize(("ends", "starts"), [("3", 1), ("1", 1), ("killed " * 6, 6)])
def test_a_failure_ends_what_waits_for_it_and_the_rest_is_not_done_again(
    box, cluster, ends, starts
):
    box.env["ENDS_3"] = ends
    assert sorted(sweep(box, cluster)) == [0, 1, 2, *[3] * starts, 4, 5]
    assert states(cluster) == ["CANCELLED"] * 2 + ["COMPLETED"] * 5 + ["FAILED"]
    assert sweep(box, cluster) == [3, 6, 7]


def test_jobs_in_the_queue_are_not_submitted_twice(box, cluster):
    box.env["MAX_ARRAY_SIZE"] = "6"
    refused = box.run("slurm.sh", "--", *FLAGS)
    assert refused.returncode == 2 and "MaxArraySize" in refused.stderr and len(cluster.jobs) == 6
    started = sweep(box, cluster, "--array-size=6")
    assert sorted(started) == list(AFTER) and started.index(6) > started.index(3)


def test_nothing_is_submitted_for_a_bad_comparison_or_with_print(box, cluster):
    shown = box.run("slurm.sh", "--print", "--gpus=2", "--", "compare", *FLAGS).stdout
    assert "--dependency=afterok:ARRAY1_1:ARRAY2_2 " in shown and "--distributed" in shown
    box.env["BROKEN"] = "yes"
    assert box.run("slurm.sh", "--", "compare", *FLAGS).returncode == 1
    assert not cluster.jobs and not list(box.folder.glob("*table"))


@pytest.mark.extended
def test_a_real_comparison_survives_a_killed_generator(box, cluster):
    killer = """
    if [[ ${*: -1} != --job=0 || $SLURM_RESTART_COUNT != 0 ]]; then exec "$REAL" "$@"; fi
    "$REAL" "$@" &
    until compgen -G 'table/runs/*/checkpoints/generator/[0-9]'; do
      kill -0 $! || exit; sleep 0.01
    done
    kill -KILL $!; wait $!
    """
    box.stub("omada", killer)
    box.env = os.environ | box.env | {"REAL": sys.executable}
    flags = [f"--config={TINY}", "--config.runtime.checkpoint_seconds=0", "--workdir=table"]
    sweep(box, cluster, flags=[*flags, "--methods=omada", "--seeds=1", "--config.train.epochs=1"])
    assert set(states(cluster)) == {"COMPLETED"}
    assert "Resuming the generator" in (box.folder / "table/slurm/100_0.log").read_text()
    assert list(json.loads((box.folder / "table/comparison.json").read_text())["runs"]) == ["omada"]
