"""SIGKILL at random moments of every phase. OMADA_KILL_ROUNDS=4 makes more rounds."""

import os
import random
import signal
import time

import pytest

from tests.support import finish, start

pytestmark = pytest.mark.slow

# Saving at every step makes most kills land during a save.
FLAGS = ("--config.runtime.checkpoint_seconds=0",)
# Each kill comes a random time after a new file of this pattern appears: at most so many seconds.
MOMENTS = [
    ("checkpoints/generator/*", 0.3),
    ("checkpoints/generator/*", 0.3),
    ("artefacts/generator-*", 1.0),
    ("checkpoints/classifier/*", 0.5),
    ("checkpoints/classifier/*", 0.5),
    ("predictions", 0.2),
]
OUTPUTS = ("metrics.json", "history.csv", "predictions/test.npz", "report.html")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken") / "run"
    finish(start("omada_se", workdir, *FLAGS))
    return workdir


@pytest.mark.parametrize("seed", range(int(os.environ.get("OMADA_KILL_ROUNDS", "1"))))
def test_a_killed_run_finishes_bit_for_bit_like_an_unbroken_one(seed, unbroken, tmp_path):
    workdir, rng, kills = tmp_path / "run", random.Random(seed), 0
    for pattern, longest in MOMENTS:
        before = set(workdir.glob(pattern))
        process = start("omada_se", workdir, *FLAGS)
        while process.poll() is None and not set(workdir.glob(pattern)) - before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, longest))
        process.kill()
        output, _ = process.communicate()
        assert process.returncode in (0, -signal.SIGKILL), output
        kills += process.returncode != 0
    finish(start("omada_se", workdir, *FLAGS))
    print(f"{kills} kills")
    assert kills >= 3
    for name in OUTPUTS:
        assert (workdir / name).read_bytes() == (unbroken / name).read_bytes(), name
