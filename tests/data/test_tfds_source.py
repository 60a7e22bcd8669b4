"""The real TFDS library and its stock builders, on small archives made here."""

import http.server
import importlib.util
import io
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
from unittest import mock

import numpy as np
import pytest
import scipy.io
from PIL import Image

from omada_jax import data
from omada_jax.data.sources import tfds_source
from omada_jax.errors import Unavailable, UserError

pytestmark = pytest.mark.slow

needs_tensorflow = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is None, reason="needs the tfds extra"
)
IMAGES = np.random.default_rng(0).integers(0, 256, (70, 32, 32, 3), np.uint8)
LABELS = np.arange(70) % 10
NAMES = tuple(f"class {number}" for number in range(10))
# Our archive does not have the checksum of the real one.
ACCEPT_ANY_ARCHIVE = """
from tensorflow_datasets.core.download import DownloadManager
DownloadManager._register_or_validate_checksums = lambda *args, **kwargs: None
"""
HURRY = """
import requests, time
send, sleep = requests.Session.send, time.sleep
requests.Session.send = lambda self, request, timeout, **rest: send(
    self, request, timeout=tuple(seconds / 40 for seconds in timeout), **rest
)
time.sleep = lambda seconds: sleep(seconds / 40)
"""
HIDE_TENSORFLOW = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "tensorflow" else find(name, *rest)
"""


@pytest.fixture(autouse=True)
def proxy(monkeypatch, tmp_path):
    """Sends every request to a loopback port of our own, which refuses it."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port.getsockname()[1]}")
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default"))
        yield port


@pytest.fixture
def in_children(monkeypatch, tmp_path):
    """Sets the code that child processes run as they start."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sitecustomize.py").write_text


def write_cifar10(tfds_dir):
    planes = IMAGES.transpose(0, 3, 1, 2).reshape(70, -1)
    records = np.column_stack([LABELS, planes]).astype(np.uint8)
    files = {f"data_batch_{n + 1}.bin": records[10 * n : 10 * n + 10].tobytes() for n in range(5)}
    files["test_batch.bin"] = records[50:].tobytes()
    files["batches.meta.txt"] = "\n".join(NAMES).encode()
    (tfds_dir / "downloads/manual").mkdir(parents=True)
    with tarfile.open(tfds_dir / "downloads/manual/cifar-10-binary.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def examples(*splits):
    return sorted(
        (image.tobytes(), label)
        for split in splits
        for image, label in zip(split.images, split.labels, strict=True)
    )


@needs_tensorflow
def test_cifar10_is_prepared_once_and_then_needs_no_tensorflow(
    tmp_path, load, in_children, monkeypatch
):
    tfds_dir = tmp_path / "tfds"
    write_cifar10(tfds_dir)
    with pytest.raises(UserError, match="wrong checksum"):
        load("tfds:cifar10", tfds_dir=str(tfds_dir))
    in_children(ACCEPT_ANY_ARCHIVE)
    # Importing either in this process now fails, even if another test has loaded it.
    for library in ("tensorflow", "tensorflow_datasets"):
        monkeypatch.setitem(sys.modules, library, None)

    dataset = load("tfds:cifar10", tfds_dir=str(tfds_dir))

    assert dataset.class_names == NAMES
    assert examples(dataset.train, dataset.validation) == examples(
        data.Split(IMAGES[:50], LABELS[:50])
    )
    assert examples(dataset.test) == examples(data.Split(IMAGES[50:], LABELS[50:]))

    in_children(HIDE_TENSORFLOW)
    shutil.rmtree(tfds_dir / "downloads")
    test = tfds_source.read_split("cifar10", "test", str(tfds_dir), str(tmp_path / "other cache"))
    assert test.fingerprint() == dataset.test.fingerprint()

    monkeypatch.setattr(tfds_source.subprocess, "run", None)
    cached = load("tfds:cifar10", tfds_dir=str(tfds_dir))
    assert cached.train.fingerprint() == dataset.train.fingerprint()


@needs_tensorflow
def test_without_array_record_as_on_a_mac_it_is_prepared_as_tfrecord(tmp_path, in_children):
    write_cifar10(tmp_path)
    in_children(ACCEPT_ANY_ARCHIVE + HIDE_TENSORFLOW.replace("tensorflow", "array_record"))
    test = tfds_source.read_split("cifar10", "test", str(tmp_path), str(tmp_path / "cache"))
    assert examples(test) == examples(data.Split(IMAGES[50:], LABELS[50:]))
    assert list(tmp_path.glob("cifar10/*/*.tfrecord-*"))


@needs_tensorflow
@pytest.mark.parametrize("network", ["refuses", "stays silent"])
def test_without_a_network_it_says_what_to_fetch_and_where_to_put_it(
    load, proxy, network, in_children
):
    in_children(HURRY)
    if network == "stays silent":
        proxy.listen()
    with pytest.raises(Unavailable) as raised:
        load("tfds:cifar100")
    for part in ("Could not download", "cifar-100-binary.tar.gz", "manual", "data.source"):
        assert part in str(raised.value)


@needs_tensorflow
def test_of_svhn_only_the_wanted_split_is_fetched_through_two_hiccups(
    tmp_path, in_children, monkeypatch
):
    content, asked = io.BytesIO(), []
    scipy.io.savemat(content, {"X": IMAGES.transpose(1, 2, 3, 0), "y": LABELS[:, None] + 1})

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.rpartition("/")[2])
            self.send_response(503 if len(asked) == 1 else 200)
            self.send_header("Content-Length", str(len(content.getvalue())))
            self.end_headers()
            self.wfile.write(content.getvalue()[: None if len(asked) > 2 else 1000])

    in_children(ACCEPT_ANY_ARCHIVE + HURRY)
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            found = tfds_source.read_split("svhn_cropped", "test", "", str(tmp_path / "cache"))
        finally:
            server.shutdown()
    assert asked == ["test_32x32.mat"] * 3
    assert examples(found) == examples(data.Split(IMAGES, (LABELS + 1) % 10))


@needs_tensorflow
@pytest.mark.extended
def test_textures_of_many_sizes_serve_as_unfamiliar_images(tmp_path, in_children):
    (tmp_path / "downloads/manual").mkdir(parents=True)
    files = {}
    for name, size, grey in (("a", (90, 40), 50), ("b", (30, 300), 200)):
        Image.new("RGB", size, (grey,) * 3).save(jpeg := io.BytesIO(), "JPEG")
        files[f"images/banded/{name}.jpg"] = jpeg.getvalue()
    for split in ("train1", "test1", "val1"):
        files[f"labels/{split}.txt"] = b"banded/a.jpg\nbanded/b.jpg\n"
    with tarfile.open(tmp_path / "downloads/manual/dtd-r1.0.1.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"dtd/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    in_children(ACCEPT_ANY_ARCHIVE)
    images = tfds_source.read_split("dtd", "test", str(tmp_path), str(tmp_path / "cache")).images
    assert images.shape == (2, 256, 256, 3)
    np.testing.assert_allclose(sorted(images.mean(axis=(1, 2, 3))), [50, 200], atol=2)
    with pytest.raises(UserError, match="of one size"):
        tfds_source.read("dtd", str(tmp_path), str(tmp_path / "cache"))


@pytest.mark.parametrize(("tfds_dir", "switched_off"), [("", True), ("gs://private/tfds", False)])
def test_a_bucket_keeps_its_credentials(tfds_dir, switched_off, tmp_path, monkeypatch):
    monkeypatch.delenv("NO_GCE_CHECK")
    with mock.patch.object(tfds_source.subprocess, "run") as run, pytest.raises(UserError):
        tfds_source.read("mnist", tfds_dir, str(tmp_path))
    assert ("NO_GCE_CHECK" in run.call_args.kwargs["env"]) == switched_off


def test_without_tensorflow_it_names_the_extra(load, in_children):
    in_children(HIDE_TENSORFLOW)
    with pytest.raises(UserError) as raised:
        load("tfds:cifar100")
    for part in ("cifar-100-binary.tar.gz", "omada-jax[tfds]", "data.source"):
        assert part in str(raised.value)


def test_a_misspelt_name(load, in_children):
    in_children(HIDE_TENSORFLOW)
    with pytest.raises(UserError, match="Did you mean 'svhn_cropped'"):
        load("tfds:svhn_croped")


def test_the_private_names_that_we_set_exist():
    """Setting a name that TFDS no longer reads would fail silently."""
    script = (
        "from omada_jax.data.sources.tfds_export import downloader, gcs_utils;"
        "downloader.MAX_RETRIES, gcs_utils._is_gcs_disabled"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
