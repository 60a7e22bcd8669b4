"""slurm.sh, with stubs that run a copy of the job's script, and run it again when requeued."""

import pytest

SBATCH = """
while [[ $1 == -* ]]; do echo "$1" >>"$BOX/options"; shift; done
cp "$1" "$BOX/spooled"; shift
export SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK=6
count=0
while true; do
  rm -f "$BOX/requeued"
  "$BOX/spooled" "$@"; status=$?
  [[ -e $BOX/requeued ]] || exit $status
  export SLURM_RESTART_COUNT=$((++count))
done
"""
SRUN = """
printf '%s\\n' "$@" >"$BOX/step"
statuses=($STATUSES); status=${statuses[${SLURM_RESTART_COUNT:-0}]}
echo "$status" >>"$BOX/starts"
if [[ $status == cancelled ]]; then kill -TERM $PPID; exit 75; fi
exit "$status"
"""


def submit(box, statuses, *options):
    box.stub("sbatch", SBATCH)
    box.stub("srun", SRUN)
    box.stub("scontrol", '[[ $* == "requeue 7" ]] && touch "$BOX/requeued"')
    box.env.update(STATUSES=statuses, PYTHON="true")
    return box.run("slurm.sh", *options, "--", "--config=cifar10", "--workdir=my runs/a")


def test_asks_for_one_task_a_gpu(box):
    submit(box, "0", "--nodes=2", "--gpus=a100:4", "--time=1:00:00")
    assert {
        *("--nodes=2", "--gpus-per-node=a100:4", "--ntasks-per-node=4", "--time=1:00:00"),
        *("--signal=TERM@300", "--requeue", "--open-mode=append"),
    } <= set(box.lines("options"))
    assert "--cpus-per-task=6" in box.lines("step")
    assert box.lines("step")[-3:] == ["--config=cifar10", "--workdir=my runs/a", "--distributed"]


@pytest.mark.parametrize(
    ("statuses", "starts", "last"),
    [
        ("75 143 0", 3, 0),
        ("1 0", 1, 1),
        ("75 137 0", 2, 137),
        ("cancelled 0", 1, 75),
        ("75 75 75 0", 3, 75),
    ],
)
def test_requeues_only_a_stopped_run_and_only_so_often(box, statuses, starts, last):
    result = submit(box, statuses, "--restarts=2")
    assert (len(box.lines("starts")), result.returncode) == (starts, last)
