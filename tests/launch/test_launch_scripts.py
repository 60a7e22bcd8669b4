"""What holds for every script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[2] / "launch").glob("*.sh"))
POD = "--name=pod --zone=zone --type=v4-32 --runtime=base"


def test_shellcheck_passes():
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    shellcheck = shutil.which("shellcheck", path=path)
    assert shellcheck, "Install the dev extra."
    result = subprocess.run([shellcheck, "-x", *SCRIPTS], capture_output=True, text=True)
    assert SCRIPTS and result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", ["local.sh", "slurm.sh", "tpu.sh"])
def test_help(box, script):
    result = box.run(script, "--help")
    assert result.returncode == 0 and "--print" in result.stdout


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("local.sh --print --port=1234 -- --config=digits", "--coordinator=127.0.0.1:1234"),
        ("slurm.sh --print -- --config=digits", "srun"),
        (f"tpu.sh create {POD} --spot --print", "--version=base --spot"),
        (f"tpu.sh install {POD} --print --source=file:///code --ref=v1", "--branch=v1"),
        (f"tpu.sh run {POD} --print -- --config=digits --workdir gs://b/r", "--distributed"),
        (f"tpu.sh delete {POD} --print --project=mine", "--project=mine"),
        (f"tpu.sh run {POD} --print -- --figures --workdir=gs://b/r", "start compare --figures"),
        ("local.sh --print --port=1234 -- compare --table=omada", "omada_jax compare --table"),
        ("tpu_worker.sh --print install tpu", "pip install"),
        ("tpu_worker.sh --print start --config=digits", "omada_jax train"),
    ],
)
def test_print_runs_nothing(box, command, shown):
    for program in ("gcloud", "sbatch", "srun", "python3"):
        box.stub(program, 'touch "$BOX/ran"')
    result = box.run(*command.split())
    assert result.returncode == 0 and shown in result.stdout, result.stderr
    assert os.listdir(box.folder) == ["bin"]


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("local.sh --config=digits", "follow --"),
        ("local.sh --processes=0 -- --config=digits", "above 0"),
        ("local.sh", "--config=digits"),
        ("slurm.sh -- --config=digits", "login node"),
        ("slurm.sh --gpus 4 -- --config=digits", "--name=VALUE"),
        ("slurm.sh --gpus-per-task=1 -- --config=digits", "--gpus=N"),
        ("slurm.sh -- compare --config=digits", "--table=omada"),
        ("slurm.sh -- compare --table=omada --jobs", "omada compare itself"),
        ("slurm.sh --print --array=0-9 -- --table=omada", "its own arrays"),
        (f"tpu.sh run {POD} -- compare --table=omada --workdir=gs://b/t --keep=k", "--keep a gs"),
        ("tpu.sh begin", "create, install"),
        ("tpu.sh create", "--zone"),
        ("tpu.sh create --name=pod --zone=zone", "--runtime"),
        (f"tpu.sh create {POD}", "Google Cloud CLI"),
        (f"tpu.sh install {POD} --print --source=nowhere", "a checkout or a git URL"),
        (f"tpu.sh run {POD} -- --config=digits --workdir=runs/a", "gs://"),
    ],
)
def test_mistakes_name_the_remedy(box, command, remedy):
    result = box.run(*command.split())
    assert result.returncode == 2 and remedy in result.stderr


def test_the_gpu_check_runs_photos_and_bundles_at_both_precisions(box):
    commands = box.run("gpu_check.sh", "--print").stdout.splitlines()
    for folder in ("photos", "decision", "bundle"):
        runs = [command for command in commands if f"/tests/{folder}" in command]
        assert ["PRECISION=highest" in command for command in runs] == [True, False]
    named = [word for command in commands for word in command.split() if "/tests/" in word]
    assert all(map(os.path.exists, named))
