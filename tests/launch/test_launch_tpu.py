"""tpu.sh and tpu_worker.sh, with a stub gcloud whose two workers are folders."""

import subprocess

import pytest

GCLOUD = """
shift 3; verb=$1
echo "$verb" >>"$BOX/calls"
case $verb in
  list)
    [[ -e $BOX/logged-out ]] && exit 1
    printf 'pod-2\\tREADY\\n'
    [[ ! -e $BOX/pod ]] || printf 'pod\\t%s\\n' "$(<"$BOX/pod")" ;;
  create)
    [[ -e $BOX/pod || " $FULL_AT " == *" $(grep -c create "$BOX/calls") "* ]] && exit 1
    mkdir "$BOX"/worker{0,1}; echo READY >"$BOX/pod" ;;
  delete) rm -rf "$BOX/pod" "$BOX"/worker{0,1} ;;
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


def start(box, plan, *options, **env):
    box.env.update(PLAN=plan, **env)
    return box.start("tpu.sh", "run", *POD, *options, "--", *FLAGS)


def run(box, plan, *options, **env):
    return box.finish(start(box, plan, *options, **env))


def changes(box):
    return [call for call in box.lines("calls") if call in ("create", "delete")]


def test_from_nothing_to_a_finished_run(box):
    result = run(box, "0")
    assert result.returncode == 0 and "billed" in result.stderr
    assert changes(box) == ["create"]
    for worker in "01":
        assert box.lines(f"flags{worker}") == ["-m", "omada_jax", "train", *FLAGS, "--distributed"]
        assert (box.folder / f"worker{worker}/omada-launch/source/configs/cifar10.py").exists()
    assert all(line.endswith("source[tpu,tfds]") for line in box.lines("installs"))


def test_a_preempted_pod_is_made_anew_once_there_is_room(box):
    result = run(box, "preempt 0", "--spot", "--delete", FULL_AT="2 3")
    assert result.returncode == 0, result.stderr
    assert changes(box) == ["create", "delete", "create", "create", "create", "delete"]
    assert len(box.lines("starts0")) == 2


@pytest.mark.parametrize("outcome", ["75", "143/hang", "hang/reboot"])
def test_an_interruption_restarts_on_the_same_pod(box, outcome):
    assert run(box, f"{outcome} 0").returncode == 0
    assert changes(box) == ["create"]
    assert len(box.lines("starts0")) == len(box.lines("starts1")) == 2


def test_a_failure_is_shown_and_not_retried(box):
    result = run(box, "hang/1 0", "--delete")
    assert result.returncode == 1 and "trainer says 1" in result.stdout
    assert box.lines("saved") == ["0"] and len(box.lines("starts1")) == 1
    assert changes(box) == ["create"]


def test_restarts_are_limited(box):
    result = run(box, "75 75 0", "--restarts=1")
    assert result.returncode == 75 and len(box.lines("starts0")) == 2


@pytest.mark.parametrize("env", [{"FULL_AT": "1"}, {"INSTALL_STATUS": "1"}])
def test_a_first_setup_that_fails_is_not_retried(box, env):
    assert run(box, "0", **env).returncode in (1, 2)
    assert changes(box) == ["create"] and not box.lines("starts0")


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
    assert other.returncode == 1 and "Stop it first" in other.stderr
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
