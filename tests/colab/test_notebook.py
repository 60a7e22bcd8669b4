"""Executes the notebook in a real kernel: from nothing, then from runs that exist."""

import re
import time
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.runs.test_bucket import objects  # noqa: F401
from tests.support import finish, start

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SHORT = {
    "data.train_examples": 256,
    "model.width": 4,
    "generator.steps": 10,
    "generator.multipliers": (1,),
    "generator.channels": 4,
    "attack.steps": 50,
    "train.epochs": 1,
    "evaluation.bootstrap": 0,
}
DRIVE_WIDGET = """
before = widget.view.value
widget.source_class.value, widget.target_class.value, widget.goal.value = 3, 8, "boundary"
widget.position.value = widget.position.max
found = widget.exploration
assert (found.source_class, found.target_class, found.boundary) == (3, 8, True)
assert widget.view.value != before and "step 0<" not in widget.view.value
"""
FOLLOW = """
before = explorer.generator.encode(held_out.images)
for _ in range(50):
    exec({again!r})
    if has_changed := (explorer.generator.encode(held_out.images) != before).any():
        break
assert has_changed
"""


def read(folder="colab"):
    return nbformat.read(ROOT / folder / "omada.ipynb", as_version=4)


def execute(folder, parameters, *afterwards):
    """Returns each cell's outputs by the cell's id."""
    notebook = read()
    (cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in afterwards]
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    return {cell.id: cell.get("outputs") for cell in notebook.cells}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(tmp_path_factory):
    """With so few steps, the kernels spend most of their time compiling."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        yield


@pytest.fixture(scope="module")
def from_nothing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", manual, re.S)
    assert examples
    # With the same settings and folder, the manual's examples find their training done.
    shorten = "omada_jax.load_config = lambda *_: config"
    parameters = {"OVERRIDES": SHORT, "WORKDIR": "runs/digits"}
    return folder, execute(
        folder, parameters, DRIVE_WIDGET, "assert difference < 1e-6", shorten, *examples
    )


def test_is_stored_without_outputs():
    notebook = read()
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata


def test_the_copy_in_the_docs_is_of_this_notebook():
    """If not, run `python -m experiments.render_notebook`."""
    copy = read("docs")
    for cell, kept in zip(read().cells, copy.cells, strict=True):
        assert kept.source.startswith(cell.source)
    outputs = [output for cell in copy.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4


def test_from_nothing(from_nothing):
    folder, outputs = from_nothing
    for cell in ("first", "map", "attack"):
        assert "image/png" in outputs[cell][-1].data
    for cell in ("widget", "run-widget"):
        assert "application/vnd.jupyter.widget-view+json" in outputs[cell][-1].data
    assert (folder / "runs/digits/report.html").exists()
    assert (folder / "runs/notebook-bundle/model.onnx").exists()


@pytest.mark.extended
def test_from_a_run_which_is_only_read(from_nothing, tmp_path):
    folder, first = from_nothing
    run = folder / "runs/digits"
    before = contents(run)
    second = execute(tmp_path, {"RUN": str(run)}, DRIVE_WIDGET)
    assert second["evaluate"][0].text == first["evaluate"][0].text
    assert contents(run) == before and not (tmp_path / "runs/notebook").exists()


@pytest.mark.extended
def test_with_nothing_filled_in_it_draws_and_writes_nothing(tmp_path):
    outputs = execute(tmp_path, {}, DRIVE_WIDGET)
    assert "image/png" in outputs["first"][-1].data and not contents(tmp_path)


@pytest.mark.extended
def test_from_a_run_that_is_training_in_a_bucket(objects, tmp_path):  # noqa: F811
    flags = ("--config.generator.steps=100000", "--config.runtime.checkpoint_seconds=5")
    training = start("omada", "gs://bucket/run", *flags)
    try:
        while not any("generator/" in name and "commit_success" in name for name in objects()):
            assert training.poll() is None
            time.sleep(0.5)
        (again,) = [cell.source for cell in read().cells if cell.id == "generator"]
        follow = FOLLOW.format(again=again)
        outputs = execute(tmp_path, {"RUN": "gs://bucket/run"}, follow)
    finally:
        training.kill()
    finish(training, status=-9)
    assert "image/png" in outputs["attack"][-1].data
    assert "has not finished" in "".join(output.text for output in outputs["train"])
