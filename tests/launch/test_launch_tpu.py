"""tpu.sh and tpu_worker.sh, with a stub gcloud whose two workers are folders."""

import subprocess
import time

import pytest

pytestmark = pytest.mark.slow

# From the reference of gcloud 588: each verb's flags, and the states of a queued resource.
GCLOUD = """
shift 2; group=$1 verb=$2; shift
case $group-$verb in
  tpu-vm-create) needs='accelerator-type version' may='spot' ;;
  queued-resources-create) needs='accelerator-type runtime-version node-id' may='spot' ;;
  tpu-vm-delete) may='async' ;;
  queued-resources-delete) may='async force' ;;
  *-list) may='format' ;;
  tpu-vm-ssh) needs='command worker' may='ssh-flag' ;;
  tpu-vm-scp) needs='worker' ;;
  *) exit 2 ;;
esac
for flag in zone $needs; do [[ " $*" == *" --$flag="* ]] || exit 2; done
for flag; do
  flag=${flag%%=*}
  [[ $flag != --* || " zone project quiet $needs $may " == *" ${flag#--} "* ]] || exit 2
done
[[ $group == tpu-vm ]] || verb=queue-$verb
echo "$verb" >>"$BOX/calls"
is_turn() { [[ " $1 " == *" $(grep -cx "$verb" "$BOX/calls") "* ]]; }
make() { mkdir -p "$BOX"/worker{0,1}; echo READY >"$BOX/pod"; }
unmake() { rm -f "$BOX/pod"; until rm -rf "$BOX"/worker{0,1}; do :; done; }
case $verb in
  list)
    [[ -e $BOX/logged-out ]] && exit 1
    printf 'pod-2\\tREADY\\n'
    [[ ! -e $BOX/pod ]] || printf 'pod\\t%s\\n' "$(<"$BOX/pod")" ;;
  create)
    [[ -e $BOX/pod ]] && echo ALREADY_EXISTS >&2 && exit 1
    is_turn "$FULL_AT" && echo "${REFUSAL:-There is no more capacity in the zone}" >&2 && exit 1
    make ;;
  delete) [[ -e $BOX/pod ]] && ! is_turn "$STUCK_AT" && unmake ;;
  queue-create) [[ ! $NO_QUEUE && ! -e $BOX/request ]] && echo ACCEPTED >"$BOX/request" ;;
  queue-list)
    [[ -e $BOX/request ]] || exit 0
    case $(<"$BOX/request") in
      ACCEPTED) echo WAITING_FOR_RESOURCES >"$BOX/request" ;;
      WAITING*) [[ $NEVER ]] || echo PROVISIONING >"$BOX/request" ;;
      PROVISIONING) make; echo ACTIVE >"$BOX/request" ;;
    esac
    printf 'pod\\t%s\\n' "$(<"$BOX/request")" ;;
  queue-delete)
    [[ -e $BOX/request && (! -e $BOX/pod || " $* " == *" --force "*) ]] || exit 1
    rm "$BOX/request"; unmake ;;
  scp) for home in "$BOX"/worker{0,1}; do cp "$2" "$3" "$home" || exit; done ;;
  ssh)
    [[ $(<"$BOX/pod") == READY ]] || exit 1
    for flag; do [[ $flag == --command=* ]] && command=${flag#*=}; done
    status=0
    for home in "$BOX"/worker{0,1}; do
      # Like gcloud after a dropped connection, it runs the command again.
      [[ $REPEAT ]] && (cd "$home" && HOME=$home bash -c "$command")
      (cd "$home" && HOME=$home bash -c "$command") || status=$?
    done
    exit $status ;;
esac
"""
PIP = 'mkdir -p "$6/bin" && cp "$BOX/bin/uv" "$6/bin"'
UV = """
if [[ $1 == venv ]]; then mkdir -p "$4/bin" && cp "$BOX/bin/trainer" "$4/bin/python"; exit; fi
echo "${*: -1}" >>"$BOX/installs"; exit "${INSTALL_STATUS:-0}"
"""
# Each start takes the next of $PLAN: an outcome for both workers, or one for each, as in 1/hang.
TRAINER = """
id=${HOME: -1}; plan=($PLAN)
trap 'echo $id >>"$BOX/saved"; exit 75' TERM
printf '%s\\n' "$@" >"$BOX/flags$id"
echo started >>"$BOX/starts$id"
outcome=${plan[$(grep -c . "$BOX/starts$id") - 1]}
if ((id == 0)); then outcome=${outcome%/*}; else outcome=${outcome#*/}; fi
case $outcome in
  hang) until [[ -e $BOX/finish ]]; do sleep 0.05; done ;;
  preempt)
    until [[ -e $BOX/starts0 && -e $BOX/starts1 ]]; do sleep 0.05; done
    ((id == 0)) || { echo PREEMPTED >"$BOX/next"; mv "$BOX/next" "$BOX/pod"; exit 1; } ;;
  suspend)
    until [[ -e $BOX/starts0 && -e $BOX/starts1 && -e $HOME/omada-launch/guard ]]; do
      sleep 0.05
    done
    ((id == 0)) || { echo SUSPENDED >"$BOX/request"; rm "$BOX/pod"; exit 1; } ;;
  reboot) kill -KILL $PPID ;;
  *) echo "trainer says $outcome"; exit "$outcome" ;;
esac
"""
POD = ("--name=pod", "--zone=zone", "--type=v4-16", "--runtime=base", "--poll=0.1")
FLAGS = ("--config=configs/cifar10.py", "--workdir=gs://bucket/it's a run; $HOME")


@pytest.fixture(autouse=True)
def cloud(box):
    for name, body in {"gcloud": GCLOUD, "python3": PIP, "uv": UV, "trainer": TRAINER}.items():
        box.stub(name, body)
    yield
    (box.folder / "finish").touch()
    for guard in box.folder.glob("worker?/omada-launch/guard"):
        guard.unlink()


def start(box, plan, *options, **env):
    box.env.update(PLAN=plan, **env)
    return box.start("tpu.sh", "run", *POD, *options, "--", *FLAGS)


def run(box, plan, *options, **env):
    return box.finish(start(box, plan, *options, **env))


def changes(box):
    return [call for call in box.lines("calls") if call.endswith(("create", "delete"))]


def is_billed(box):
    return (box.folder / "pod").exists() or (box.folder / "request").exists()


def test_from_nothing_to_a_finished_run(box):
    result = run(box, "0", "--keep")
    assert result.returncode == 0 and "billed" in result.stderr
    assert changes(box) == ["create"]
    for worker in "01":
        assert box.lines(f"flags{worker}") == ["-m", "omada_jax", "train", *FLAGS, "--distributed"]
        assert (box.folder / f"worker{worker}/omada-launch/source/configs/cifar10.py").exists()
    assert all(line.endswith("source[tpu,tfds]") for line in box.lines("installs"))


def test_a_preempted_pod_is_made_anew_once_there_is_room(box):
    result = run(box, "preempt 0", "--spot", "--delete", FULL_AT="2 3", NO_QUEUE="yes")
    assert result.returncode == 0, result.stderr
    refused = ["create", "queue-create"]
    assert changes(box) == ["create", "delete", *refused, *refused, "create", "delete"]
    assert len(box.lines("starts0")) == 2


def test_without_capacity_it_queues_and_again_after_a_preemption(box):
    result = run(box, "suspend 0", "--spot", "--restarts=3", FULL_AT="1 2")
    assert result.returncode == 0, result.stderr
    assert changes(box) == ["create", "queue-create", "queue-delete"] * 2
    assert len(box.lines("starts0")) == 2 and not is_billed(box)


def test_a_script_that_ends_while_it_waits_leaves_no_request(box):
    waiting = start(box, "0", "--restarts=1", FULL_AT="1", NEVER="yes")
    box.wait_for("calls", 20)
    assert is_billed(box) and waiting.poll() is None
    waiting.terminate()
    assert box.finish(waiting).returncode == 143 and not is_billed(box)


@pytest.mark.parametrize(("plan", "status"), [("hang/69 69 0", 0), ("69 69 69 69 0", 1)])
def test_a_failed_download_is_tried_a_few_times(box, plan, status):
    assert run(box, plan).returncode == status
    assert len(box.lines("starts1")) == 3 + status and not is_billed(box)


def test_a_deletion_that_fails_is_tried_again(box):
    assert run(box, "0", STUCK_AT="1 2").returncode == 0 and not is_billed(box)


@pytest.mark.slow
def test_a_pod_that_nobody_watches_deletes_itself_once_training_ends(box):
    first = start(box, "hang", "--grace=1")
    assert any("Training on" in line for line in first.stderr)
    first.kill()
    box.finish(first)
    time.sleep(2.5)
    assert is_billed(box)
    (box.folder / "finish").touch()
    deadline = time.monotonic() + 60
    while is_billed(box) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not is_billed(box)


@pytest.mark.parametrize("outcome", ["75", "143/hang", "hang/reboot"])
def test_an_interruption_restarts_on_the_same_pod(box, outcome):
    assert run(box, f"{outcome} 0").returncode == 0
    assert changes(box) == ["create", "delete"]
    assert len(box.lines("starts0")) == len(box.lines("starts1")) == 2


def test_a_failure_is_shown_and_not_retried(box):
    result = run(box, "hang/1 0")
    assert result.returncode == 1 and "trainer says 1" in result.stdout
    assert box.lines("saved") == ["0"] and len(box.lines("starts1")) == 1
    assert changes(box) == ["create", "delete"]


@pytest.mark.parametrize(
    ("plan", "starts", "status"), [("1/137 0", 2, 0), ("3 0", 1, 3), ("hang/1 0", 1, 1)]
)
def test_a_comparison_outlives_a_killed_worker_but_no_failure(box, plan, starts, status):
    box.env["PLAN"], flags = plan, ["compare", "--table=omada", FLAGS[1]]
    assert box.run("tpu.sh", "run", *POD, "--", *flags).returncode == status
    assert box.lines("flags1") == ["-m", "omada_jax", *flags, "--distributed"]
    assert len(box.lines("starts1")) == starts and not is_billed(box)


def test_restarts_are_limited(box):
    result = run(box, "75 75 0", "--restarts=1")
    assert result.returncode == 75 and len(box.lines("starts0")) == 2 and not is_billed(box)


@pytest.mark.parametrize(
    "env",
    [{"FULL_AT": "1", "REFUSAL": "RESOURCE_EXHAUSTED: Quota limit"}, {"INSTALL_STATUS": "1"}],
)
def test_a_setup_that_cannot_work_ends_and_leaves_nothing(box, env):
    assert run(box, "0", **env).returncode in (1, 2)
    assert changes(box).count("create") == 1 and not box.lines("starts0") and not is_billed(box)


def test_nothing_is_created_when_the_pods_cannot_be_listed(box):
    (box.folder / "logged-out").touch()
    assert "login" in run(box, "0").stderr
    assert not changes(box)


def test_training_outlives_the_script_and_never_starts_twice(box):
    first = start(box, "hang", REPEAT="yes")
    assert any("Training on" in line for line in first.stderr)
    first.terminate()
    box.finish(first)
    other = box.run("tpu.sh", "run", *POD, "--", "--config=svhn", "--workdir=gs://bucket/other")
    assert other.returncode == 1 and "Stop it first" in other.stderr and is_billed(box)
    again = start(box, "hang")
    assert any("Training on" in line for line in again.stderr)
    (box.folder / "finish").touch()
    assert box.finish(again).returncode == 0
    assert len(box.lines("starts0")) == len(box.lines("starts1")) == 1


@pytest.mark.parametrize(("action", "message"), [("stop", "on request"), ("delete", "deleted")])
def test_what_the_user_ends_stays_ended(box, action, message):
    following = start(box, "hang 0")
    assert any("Training on" in line for line in following.stderr)
    box.wait_for("starts0", 1)
    box.wait_for("starts1", 1)
    assert box.run("tpu.sh", action, *POD).returncode == 0
    assert message in box.finish(following).stderr
    assert changes(box).count("create") == len(box.lines("starts0")) == 1
    assert action == "delete" or sorted(box.lines("saved")) == ["0", "1"]
    assert not is_billed(box)


def test_installs_from_a_git_url(box):
    repository = box.folder / "repository"
    for name in ("setup.py", "pyproject.toml", "README.md", "omada_jax/a.py", "configs/mine.py"):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).touch()
    for command in ("init -b trial", "add .", "-c user.name=A -c user.email=a@b commit -m first"):
        subprocess.run(["git", *command.split()], cwd=repository, env=box.env, check=True)
    box.run("tpu.sh", "create", *POD)
    result = box.run("tpu.sh", "install", *POD, f"--source={repository.as_uri()}", "--ref=trial")
    assert result.returncode == 0, result.stderr
    assert (box.folder / "worker1/omada-launch/source/configs/mine.py").exists()
