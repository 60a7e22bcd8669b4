"""From a run to slim bundles, their script and server, and the commands for finished models."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import requests
from PIL import Image

import omada_jax
from omada_jax.bundle.onnx import quantising
from omada_jax.commands import main
from omada_jax.data import list_images

pytestmark = pytest.mark.slow
RELEASED = Path(__file__).parents[1] / "released"
# Runs a script where only the standard library, NumPy, Pillow and ONNX Runtime can be imported.
ALONE = """
import runpy, sys
class Only:
    def find_spec(self, name, *_):
        top = name.partition(".")[0]
        if top not in sys.stdlib_module_names | {"numpy", "PIL", "onnxruntime"}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
WITHOUT_JAX = (
    "import sys; sys.modules['jax'] = None; from omada_jax.commands import main; sys.exit(main())"
)


@pytest.fixture(autouse=True)
def here(shipped, tmp_path, monkeypatch):
    for name in ("run", "full", "slim", "photos", "new"):
        (tmp_path / name).symlink_to(shipped / name, target_is_directory=True)
    monkeypatch.chdir(tmp_path)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def script(bundle, *arguments):
    command = [sys.executable, "-c", ALONE, f"{bundle}/predict.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def assert_same_answers(found, expected):
    assert [list(row) for row in found] == [list(row) for row in expected]
    for ours, theirs in zip(found, expected, strict=True):
        for key, value in theirs.items():
            is_text = key in ("file", "label", "action", "set")
            assert ours[key] == value if is_text else abs(float(ours[key]) - float(value)) < 2e-3


def test_every_way_to_decide_gives_the_runs_answers():
    assert main(["predict", "run", "new/red", "--decide", "--out=run.csv"]) == 0
    assert main(["predict", "slim", "new/red", "--decide", "--out=slim.csv"]) == 0
    for bundle in ("full", "slim"):
        assert script(bundle, "new/red", f"--out={bundle}-script.csv").returncode == 0
    for name in ("slim", "full-script", "slim-script"):
        assert_same_answers(rows_of(f"{name}.csv"), rows_of("run.csv"))
    assert omada_jax.open_run("run").classifier().reference.top_logit


def test_a_slim_bundle_holds_each_weight_and_each_block_once():
    names = {"MODEL_CARD.md", "decision.json", "predict.py", "seen.npz", "slim.onnx"}
    assert set(omada_jax.load_bundle("slim").manifest["files"]) == names
    slim, full = onnx.load("slim/slim.onnx").graph, onnx.load("full/model.onnx").graph
    blocks = [sum(node.op_type == "Erf" for node in graph.node) for graph in (slim, full)]
    assert blocks[0] == blocks[1] > 0 and len(full.output) == 2
    features = [omada_jax.load_bundle(b).classifier().embed("new/red") for b in ("slim", "full")]
    np.testing.assert_allclose(*features, atol=1e-3)


def test_the_script_names_bad_files_and_spares_edits():
    Path("bad.jpg").write_bytes(b"no image")
    ended = script("slim", "bad.jpg", "new/red/0.png", "--out=out.csv", "--spot-check=1")
    assert ended.returncode == 1 and "bad.jpg: it is not an image" in ended.stderr
    assert [(row["action"], row["truth"]) for row in rows_of("out.csv")] == [("check", "")]
    Path("out.csv").write_text("file,label\nmine,red\n")
    assert "was edited" in script("slim", "new/red/0.png", "--out=out.csv").stderr
    assert rows_of("out.csv") == [{"file": "mine", "label": "red"}]


def test_int8_gets_its_own_decision_and_can_be_calibrated_again(monkeypatch, capsys):
    monkeypatch.setattr(quantising, "_FEWEST_WEIGHTS", 100)
    assert main(["export", "run", "--out=int8", "--slim", "--int8"]) == 0
    assert "MatMulInteger" in {node.op_type for node in onnx.load("int8/slim.onnx").graph.node}
    assert "In float32, before quantising" in Path("int8/MODEL_CARD.md").read_text()
    quantised, exact = (omada_jax.load_bundle(name) for name in ("int8", "slim"))
    decisions = [omada_jax.load_decision(name) for name in ("int8", "slim")]
    assert decisions[0].familiar_from != decisions[1].familiar_from
    assert [p.rows for p in decisions[0].promises] == [p.rows for p in decisions[1].promises]
    paths = list_images("new")[::10]
    together = quantised.predict(paths)
    assert 0 < np.abs(together - exact.predict(paths)).max() < 0.2
    np.testing.assert_array_equal(together[:1], quantised.predict(paths[:1]))

    graph = Path("int8/slim.onnx").read_bytes()
    assert main(["calibrate", "int8", "--data=new", "--no-shots", "--out=int8"]) == 0
    assert Path("int8/slim.onnx").read_bytes() == graph
    assert omada_jax.load_decision("int8").promises[0].rows == 120
    assert main(["export", "full", "--out=other", "--int8"]) == 1
    assert "from its run" in capsys.readouterr().err
    assert main(["export", "full", "--out=full", "--slim"]) == 1
    assert "would lose its weights" in capsys.readouterr().err


def test_a_batch_adapts_and_its_strangers_are_grouped(capsys):
    shutil.copytree("new", "batch")
    shutil.copytree("new/red", "batch/more")
    for number in range(12):
        stripes = np.resize([[0], [255]], (40, 1)) + np.zeros(40) - number * np.eye(40)
        Image.fromarray(stripes.clip(0).astype(np.uint8)).save(
            f"batch/<b>{number}.png".replace("<b>", "a&b")
        )
    flags = ["--decide", "--adapt", "--strangers=odd.html", "--out=out.csv"]
    assert main(["predict", "slim", "batch", *flags]) == 0
    assert re.search(r"mix of classes:\n.*\nred ", capsys.readouterr().err)
    first = {Path(row["file"]).name for row in rows_of("odd.csv") if row["cluster"] == "1"}
    assert first == {f"a&b{number}.png" for number in range(12)}
    assert "a&amp;b0.png" in Path("odd.html").read_text()


def test_finished_models_are_scored_compared_and_explained(capsys):
    assert main(["score", "slim", "--data=new", "--no-shots", "--json", "--bootstrap=0"]) == 0
    right = omada_jax.load_bundle("slim").predict("new").argmax(axis=1) == np.repeat([0, 1, 2], 40)
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(right.mean())

    shutil.copytree("slim", "swapped")
    manifest = json.loads(Path("slim/bundle.json").read_text())
    del manifest["files"]["decision.json"]
    Path("swapped/bundle.json").write_text(
        json.dumps(manifest | {"class_names": ["blue", "red", "green"]})
    )
    flags = ["--data=new", "--no-shots", "--json", "--report=two.html"]
    assert main(["compare", "swapped", "slim", *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["verdict"] == "better" and len(found["fixed"]) == right[40:].sum()
    assert Path("two.html").read_text().count("<img") == len(found["fixed"]) + len(found["broken"])
    assert main(["compare", "slim", "--data=new"]) == 1
    assert "Give two finished models" in capsys.readouterr().err

    for model, more in (("run", []), ("slim", ["--data=photos"])):
        assert main(["explain", model, "new/green/0.png", "--out=why.html", *more]) == 0
        assert Path("why.html").read_text().count("Trained as <b><bdi>green") == 5
    assert main(["explain", "slim", "new/green/0.png", "--out=why.html"]) == 0
    assert "--data SOURCE" in Path("why.html").read_text()


@contextlib.contextmanager
def serving(bundle, *flags):
    command = [sys.executable, "-c", WITHOUT_JAX, "serve", bundle, "--port=0", *flags]
    environment = os.environ | {"OMADA_TOKEN": ""}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server,
        requests.Session() as client,
    ):
        try:
            client.trust_env = False
            found = (re.search(r"http://127.0.0.1:\d+", line) for line in server.stderr)
            address = next(filter(None, found))[0]
            yield (
                address,
                lambda method, path, **more: client.request(
                    method, address + path, timeout=60, **more
                ),
            )
        finally:
            server.terminate()


def png(side):
    Image.new("L", (side, side)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_the_server_answers_good_files_and_names_the_bad(capsys):
    photo = Path("new/red/0.png").read_bytes()
    flags = ["--token=sesame", "--keep=kept", "--spot-check=1", "--max-file-mb=0.1"]
    flags += ["--max-request-mb=1", "--max-megapixels=1", "--max-files=6", "--max-waiting=1"]
    with serving("slim", *flags) as (address, ask):
        token = {"Authorization": "Bearer sesame"}

        def post(*contents, headers=token):
            files = [("images", ("../=a.png", content)) for content in contents]
            return ask("POST", "/predict", files=files, headers=headers)

        assert ask("GET", "/health").json() == {"status": "ok"}
        assert "images" in json.dumps(ask("GET", "/openapi.json").json()["paths"]["/predict"])
        assert post(photo, headers={}).status_code == ask("GET", "/metrics").status_code == 401
        assert post(photo, headers=token | {"Origin": "http://other.test"}).status_code == 403

        reply = post(photo[:200], b"", photo, bytes(200_000), png(1001))
        results = reply.json()["results"]
        assert reply.status_code == 200
        assert [result["status"] for result in results] == [422, 422, 200, 413, 413]
        causes = ("truncated", "empty", "", "0.1 MB", "1,000,000 pixels")
        assert all(c in r.get("error", "") for c, r in zip(causes, results, strict=True))
        expected = omada_jax.load_bundle("slim").decide(["new/red/0.png"])
        assert results[2]["confidence"] == pytest.approx(expected.confidence[0])
        assert (results[2]["label"], results[2]["action"]) == ("red", "check")

        statuses = [post(b"x"), post(), post(bytes(1_100_000)), post(*[b"x"] * 7)]
        assert [reply.status_code for reply in statuses] == [422, 422, 413, 400]
        form = token | {"Content-Type": "multipart/form-data; boundary=b"}
        assert ask("POST", "/predict", data=b"\xff" * 99, headers=form).status_code == 400

        # An upload that stalls takes the one place, and gives it back when its client leaves.
        port = int(address.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            lines = [f"{key}: {value}\r\n" for key, value in form.items()]
            start = "POST /predict HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n"
            stalled.sendall("".join([start, *lines, "\r\n"]).encode())
            metrics = (ask("GET", "/metrics", headers=token).text for _ in range(500))
            assert any("omada_waiting_requests 1.0" in text for text in metrics)
            assert post(photo).status_code == 429
        assert any(post(b"x").status_code == 422 for _ in range(500))
        assert (
            'omada_photos_total{action="check"} 1.0' in ask("GET", "/metrics", headers=token).text
        )
        assert main(["serve", "slim", f"--port={port}"]) == 1
        assert "another --port" in capsys.readouterr().err

    (table,) = Path("kept").glob("*.csv")
    (row,) = rows_of(table)
    assert row["file"] == results[2]["kept"] and Path("kept", row["file"]).read_bytes() == photo
    assert main(["monitor", "slim", str(table), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["waiting"] == 1


def test_released_bundles_are_served_or_told_what_they_lack(capsys):
    bundle, photo = RELEASED / "0.3.0/bundle", next((RELEASED / "0.3.0/photos/red").iterdir())
    with serving(bundle) as (_, ask):
        (result,) = ask("POST", "/predict", files={"images": photo.read_bytes()}).json()["results"]
    expected = omada_jax.load_bundle(bundle).decide([photo])
    assert result["action"] == expected.actions[0]
    assert result["familiarity"] == pytest.approx(expected.familiarity[0], abs=1e-3)
    for command, remedy in (
        (["predict", bundle, photo, "--decide", "--adapt"], "omada calibrate BUNDLE --data"),
        (["serve", RELEASED / "0.1.0/bundle", "--port=0"], "omada calibrate BUNDLE --data"),
        (["serve", "run"], "omada export RUN"),
    ):
        assert main(list(map(str, command))) == 1 and remedy in capsys.readouterr().err
