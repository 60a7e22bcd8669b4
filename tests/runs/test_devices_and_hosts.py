"""The result does not depend on how many devices or hosts share the work."""

import signal
import socket
import time

import numpy as np
import pytest

from omada_jax.storage import checkpoints, files
from tests.support import finish, logits_of, start

pytestmark = pytest.mark.slow

# Adam turns the rounding error of a zero gradient into a whole step. So the generator barely
# moves here, and its gradients are compared in place of its weights.
FLAGS = (
    "--config.generator.learning_rate=1e-9",
    "--config.generator.discriminator_learning_rate=1e-9",
    "--config.generator.augment=true",
    "--config.train.learning_rate=0.01",
    "--config.train.checkpoint=last",
)
OMADA = "omada_se,std_aug=true,ensemble=dropout"


def generator_gradients(workdir):
    arrays = checkpoints.read_latest(files.absolute(workdir / "checkpoints/generator")).arrays
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if ".mu." in name])


def assert_same_training(first, second):
    gradients = generator_gradients(first)
    assert np.abs(gradients).max() > 0.1
    np.testing.assert_allclose(gradients, generator_gradients(second), atol=1e-3)
    np.testing.assert_allclose(logits_of(first), logits_of(second), atol=1e-3)


def run_alone(tmp_path_factory, choices, devices):
    """Under a parent of its own, so that it borrows no generator."""
    workdir = tmp_path_factory.mktemp("alone") / "run"
    finish(start(choices, workdir, *FLAGS, devices=devices))
    return workdir


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return run_alone(tmp_path_factory, OMADA, 1)


@pytest.mark.extended
def test_all_phases_on_eight_devices(on_one_device, tmp_path_factory):
    assert_same_training(run_alone(tmp_path_factory, OMADA, 8), on_one_device)


def test_all_phases_on_two_hosts(on_one_device, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = (f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2")
    hosts = [
        start(OMADA, tmp_path / "run", *FLAGS, *cluster, f"--process-id={index}", devices=2)
        for index in range(2)
    ]
    try:
        main, other = map(finish, hosts)
    finally:
        for host in hosts:
            host.kill()
    assert "on 2 hosts" in main and "test accuracy" in main and "test accuracy" not in other
    assert len(list((tmp_path / "run/tensorboard/classifier").iterdir())) == 1
    assert_same_training(tmp_path / "run", on_one_device)


@pytest.mark.extended
def test_sigterm_saves_and_the_run_resumes_on_another_device_count(tmp_path_factory, tmp_path):
    choices, workdir = "manifold_mixup,ensemble=batch", tmp_path / "run"
    saved = workdir / "checkpoints/classifier"
    for devices in (8, 1):
        before = set(saved.glob("[0-9]"))
        flags = (*FLAGS, "--config.runtime.checkpoint_seconds=0")
        process = start(choices, workdir, *flags, devices=devices)
        while process.poll() is None and not set(saved.glob("[0-9]")) - before:
            time.sleep(0.005)
        process.send_signal(signal.SIGTERM)
        assert "and saved it" in finish(process, status=75)
    assert "Resuming" in finish(start(choices, workdir, *FLAGS, devices=8))
    unbroken = run_alone(tmp_path_factory, choices, 1)
    np.testing.assert_allclose(logits_of(workdir), logits_of(unbroken), atol=1e-4)
