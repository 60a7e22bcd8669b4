"""A gs:// workdir, in a storage emulator on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE, STDOUT

import numpy as np
import pytest
import requests

import omada_jax
from tests.support import TINY, finish, logits_of, start, tiny_config

pytestmark = pytest.mark.slow
RUN, FLAGS = (
    "gs://bucket/runs/one",
    (
        "--config.runtime.checkpoint_seconds=0",
        "--config.train.epochs=1",
        "--config.generator.steps=1",
    ),
)
SHOW_CLASS = "import omada_jax.api, fsspec; print(fsspec.get_filesystem_class('gs').__name__)"


@pytest.fixture
def objects(tmp_path, monkeypatch):
    """Starts the emulator, and gives a function that lists the bucket."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    # Three clients reach a bucket. None may look for credentials, or for another server.
    settings = {"STORAGE_EMULATOR_HOST": url, "TENSORSTORE_GCS_HTTP_URL": url}
    settings |= {"FSSPEC_GCS_TOKEN": "anon", "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none"}
    settings |= {"CLOUDSDK_CONFIG": str(tmp_path)}
    settings |= dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST"), f"127.0.0.1:{port}")
    for name, value in (settings | {"TENSORSTORE_GCS_HTTP_VERSION": "v1"}).items():
        monkeypatch.setenv(name, value)
    # The package picks gcsfs's class, as on a pod. Nothing starts unless that is the plain one,
    # since the emulator does not serve the other's gRPC calls.
    monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
    chosen = subprocess.check_output([sys.executable, "-c", SHOW_CLASS], text=True)
    assert chosen.strip() == "GCSFileSystem"

    def names():
        listed = requests.get(f"{url}/storage/v1/b/bucket/o", timeout=30).json()
        return [item["name"] for item in listed.get("items", [])]

    command = [sys.executable, Path(__file__).with_name("emulator.py"), str(port)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield names
        finally:
            server.kill()


@pytest.mark.extended
def test_a_run_in_a_bucket_survives_a_kill_and_exports(objects, tmp_path):
    def has_saved():
        return any(name.endswith("classifier/1/commit_success.txt") for name in objects())

    killed = start("omada_se", RUN, *FLAGS)
    while killed.poll() is None and not has_saved():
        time.sleep(0.05)
    killed.kill()
    finish(killed, status=-9)
    assert "Resuming the classifier" in finish(start("omada_se", RUN, *FLAGS))
    assert {"runs/one/report.html", "runs/one/metrics.json"} <= set(objects())
    assert any("tensorboard/classifier/events" in name for name in objects())

    export = ("export", RUN, f"--out={tmp_path / 'bundle'}", "--omada-set")
    subprocess.run([sys.executable, "-m", "omada_jax", *export], check=True)
    local = omada_jax.train(
        tiny_config("omada_se", train__epochs=1, generator__steps=1), tmp_path / "local"
    )
    test = local.dataset().test.images
    found = omada_jax.load_bundle(tmp_path / "bundle").classifier().logits(test)
    np.testing.assert_allclose(found, logits_of(tmp_path / "local"), atol=1e-5)


@pytest.mark.extended
def test_a_comparison_on_two_hosts_and_a_bucket_survives_a_kill(objects):
    def hosts():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            cluster = (f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2")
        rows = ("--methods=omada+ensemble=deep", "--seeds=1", "--keep=gs://bucket/kept")
        command = [sys.executable, "-m", "omada_jax", "compare", f"--config={TINY}", *FLAGS, *rows]
        command += ["--workdir=gs://bucket/table", *cluster]
        return [
            subprocess.Popen(
                [*command, f"--process-id={index}"], stdout=PIPE, stderr=STDOUT, text=True
            )
            for index in range(2)
        ]

    started = hosts()
    try:
        while started[0].poll() is None and not any(n.endswith("/trained") for n in objects()):
            time.sleep(0.2)
        for host in started:
            host.kill()
            finish(host, status=-9)
        main, other = map(finish, started := hosts())
    finally:
        for host in started:
            host.kill()
    assert "Comparison: gs://" in main and "Comparison" not in other
    assert main.count("Starting") == 2, "the second member, and the ensemble"
    assert sum(name.endswith("arrays.npz") for name in objects()) == 2
    assert "table/comparison.html" in objects()
    assert sum(name.startswith("kept/omada") for name in objects()) == 1


def test_a_host_sees_what_another_wrote_after_it_had_listed_the_folder(objects):
    script = """
import omada_jax.comparison.jobs, os, requests
from omada_jax.storage import files
folder = files.absolute("gs://bucket/runs")
files.write_bytes(folder / "mine", b"1")
list(folder.iterdir())
url = os.environ["STORAGE_EMULATOR_HOST"] + "/upload/storage/v1/b/bucket/o"
query, kind = {"uploadType": "media", "name": "runs/theirs"}, {"Content-Type": "text/plain"}
requests.post(url, b"2", params=query, headers=kind).raise_for_status()
assert sorted(path.name for path in folder.iterdir()) == ["mine", "theirs"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
