"""The built manual is whole, and loads nothing from other hosts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import omada_jax

ROOT = Path(__file__).parents[2]


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert set(omada_jax.__all__) <= set(re.findall(r"^::: omada_jax\.(\S+)", page, re.M))


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_links_from_outside_the_manual_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / page).read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{path}#{anchor}"


@pytest.mark.slow
def test_no_page_loads_from_another_host(tmp_path):
    pytest.importorskip("mkdocs")
    build = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    loaded = [
        address
        for file in [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
        for address in re.findall(
            r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?([^"') ]+)""",
            file.read_text("utf-8"),
        )
    ]
    assert "report.jpg" in loaded
    assert [address for address in loaded if re.match(r"(https?:)?//", address)] == []
