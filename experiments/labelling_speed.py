"""How long a person waits on the page of `omada label`, and how much memory its server takes.

    python -m experiments.labelling_speed FOLDER [--photos 100000] [--config.KEY=VALUE ...]

The name of a photo's folder stands in for the person who labels. With --photos, a scratch folder
gets that many links to the photos. It runs on Linux, whose /proc gives the peak memory.
"""

import argparse
import collections
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import requests

from omada_jax.data.sources.image_files import list_images


def linked(folder: Path, count: int, into: Path) -> Path:
    for number, file in zip(range(count), itertools.cycle(list_images(folder.resolve()))):
        (own := into / file.parent.name).mkdir(parents=True, exist_ok=True)
        (own / f"{number}{file.suffix}").symlink_to(file)
    return into


def measure(folder: Path, workdir: Path, labels: int, flags: list[str]) -> None:
    command = ["label", str(folder), f"--workdir={workdir}", "--port=0", "--no-browser"]
    seconds, start = collections.defaultdict(list), time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "omada_jax", *command, *flags], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split()[-1]
            session = requests.Session()
            session.trust_env = False  # No proxy.

            def ask(title: str, path: str, body: Any = None) -> Any:
                begun = time.monotonic()
                reply = session.request(
                    "GET" if body is None else "POST", address + path, json=body
                )
                reply.raise_for_status()
                seconds[title].append(time.monotonic() - begun)
                return reply.json()["view"]

            view = ask("a view, while features load", "api/view")
            seconds["the first batch, from the start"].append(time.monotonic() - start)
            while view["activity"]:
                time.sleep(0.5)
                view = ask("a view, while features load", "api/view")
            seconds["all features, from the start"].append(time.monotonic() - start)
            while view["done"] < labels:
                for card in (card for group in view["groups"] for card in group["cards"]):
                    answers = {card["id"]: Path(card["name"]).parent.name}
                    ask("an answer", "api/edit", {"answers": answers})
                view = ask("the next batch", f"api/next?after={view['batch']}", {})
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        finally:
            server.terminate()
    print(f"{view['total']:,} photos, {view['done']} labels, {len(view['classes'])} classes")
    for title, own in seconds.items():
        print(f"{title}: median {statistics.median(own):.2f} s, longest {max(own):.2f} s")
    print(f"peak memory: {int(peak[0]) * 1024 / 1e9:.2f} GB")

    start, table = time.monotonic(), f"--labels={workdir / 'labels.csv'}"
    suggest = [sys.executable, "-m", "omada_jax", "suggest", str(folder), table, *flags]
    subprocess.run(suggest, check=True, capture_output=True)
    print(f"omada suggest, as a whole command: {time.monotonic() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--photos", type=int)
    parser.add_argument("--labels", type=int, default=400)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder
        if options.photos:
            folder = linked(folder, options.photos, Path(scratch, "photos"))
        measure(folder, Path(scratch, "work"), options.labels, flags)


if __name__ == "__main__":
    main()
