"""Runs colab/omada.ipynb, with training, and keeps it with its outputs as docs/omada.ipynb.

    python -m experiments.render_notebook [FOLDER]

In a FOLDER, the training is kept for the next time.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

_ROOT = Path(__file__).parents[1]
# Live controls need a kernel, so the copy shows their view where the label is least sure.
_STILL_WIDGET = """
import omada_jax
from IPython.display import HTML, display

def still(widget):
    widget.position.value = int(widget.exploration.attack.entropy.argmax())
    display(HTML("<p><i>In a running notebook, the controls are here.</i></p>" + widget.view.value))

omada_jax.PathWidget._ipython_display_ = still
"""


def _kept(outputs: list[Any], folder: str) -> list[Any]:
    """Without progress bars, and without the folder that it ran in."""
    kept = [output for output in outputs if output.get("name") != "stderr"]
    for output in kept:
        if "text" in output:
            output.text = output.text.replace(folder + os.sep, "")
    return kept


def main(kept_in: str = "") -> None:
    notebook = nbformat.read(_ROOT / "colab" / "omada.ipynb", as_version=4)
    (settings,) = [cell for cell in notebook.cells if cell.id == "parameters"]
    settings.source += '\n\nCONFIG = "digits"  # For this copy.'
    notebook.cells.insert(0, nbformat.v4.new_code_cell(_STILL_WIDGET))
    with tempfile.TemporaryDirectory() as temporary:
        folder = os.path.realpath(kept_in or temporary)
        os.makedirs(folder, exist_ok=True)
        resources = {"metadata": {"path": folder}}
        NotebookClient(
            notebook, resources=resources, record_timing=False, store_widget_state=False
        ).execute()
    del notebook.cells[0]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = _kept(cell.outputs, folder)
    nbformat.write(notebook, _ROOT / "docs" / "omada.ipynb")


if __name__ == "__main__":
    main(*sys.argv[1:])
