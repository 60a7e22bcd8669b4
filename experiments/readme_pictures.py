"""Makes the README's two pictures. It needs Playwright, and Chromium on the PATH.

omada train TRASH --workdir runs/trash
python -m experiments.readme_pictures runs/trash/report.html
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).parents[1] / "docs"
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
_WIDTH, _HEIGHT, _MISTAKES_WIDTH = 1000, 690, 530


def report_picture(report: Path) -> Image.Image:
    """The top of the page, with its first mistakes beside it."""
    picture = Image.new("RGB", (_WIDTH + _MISTAKES_WIDTH, _HEIGHT), "white")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )
        for left, width, part in ((0, _WIDTH, "body"), (_WIDTH, _MISTAKES_WIDTH, ".cards")):
            page = browser.new_page(viewport={"width": width, "height": _HEIGHT})
            page.goto(report.resolve().as_uri())
            page.evaluate("part => document.querySelector(part).scrollIntoView()", part)
            picture.paste(Image.open(io.BytesIO(page.screenshot())), (left, 0))
    return picture


if __name__ == "__main__":
    report_picture(Path(sys.argv[1])).save(DOCS / "report.jpg", quality=80, optimize=True)
    paths = Image.open(DOCS / "attack_paths.png").convert("RGB")
    first = paths.crop((0, 0, paths.width, paths.height // 3))
    first.quantize(256).save(DOCS / "attack_path.png", optimize=True)
