"""docs/papers.md names only figures, files and functions that exist."""

import functools
import importlib
import re
from pathlib import Path

from omada_jax.comparison.published_figures import FIGURES

PAGE = (Path(__file__).parents[2] / "docs/papers.md").read_text(encoding="utf-8")


def test_each_equation_leads_to_a_function_that_is_defined_in_its_file():
    section = PAGE.partition("\n## Equations\n")[2].partition("\n## ")[0]
    rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    numbered = {"OMADA, Equation 1", "OMADA, Equation 2", "CAMixup, Equation 1"}
    assert numbered <= {row[0].removeprefix("| ") for row in rows}
    for *_, file, names in rows:
        path = file.strip("`").removesuffix(".py").replace("/", ".")
        module = importlib.import_module(f"omada_jax.{path}")
        assert Path(module.__file__).as_posix().endswith(file.strip("`"))
        for name in re.findall(r"`(\S+)`", names):
            found = functools.reduce(getattr, name.split("."), module)
            assert getattr(found, "__module__", module.__name__) == module.__name__, name


def test_the_page_lists_every_figure():
    table = PAGE.partition("| Name | Shows |")[2].partition("\n\n")[0]
    first_cells = " ".join(line.split(" | ")[0] for line in table.splitlines()[2:])
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(FIGURES)
