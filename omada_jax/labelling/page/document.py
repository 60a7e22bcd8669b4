"""The page as one HTML document, which loads nothing from anywhere else."""

import base64
import hashlib
import importlib.resources
from typing import Any

import jinja2

_FILES = importlib.resources.files(__package__)


def document(start: dict[str, Any]) -> str:
    """`start` is what the script begins with: a desk's `key`, and without a server the `review`."""
    template, style, *scripts = (
        (_FILES / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "desks.js", "page.js")
    )
    script = "\n".join(scripts)
    # Whatever a file or a class is called, the browser runs this script and no other.
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
    )
    page = jinja2.Environment(autoescape=True).from_string(template)
    return page.render(start=start, policy=policy, style=style, script=script)


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
