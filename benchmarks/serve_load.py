"""`omada serve` on loopback under many clients, beside the rate of its bare graph.

    python -m benchmarks.serve_load SLIM_BUNDLE PHOTOS [--clients 32] [--seconds 60]

One request in ten holds a damaged file, and one in a hundred a file over the limit. The clients
share the machine's cores with the server. It needs psutil.
"""

import argparse
import collections
import itertools
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests

from omada_jax.data import list_images, read_image
from omada_jax.serving.onnx_model import OnnxModel

_BARE_SECONDS = 8


def bare_rate(bundle: Path, photo: Path) -> float:
    """With ONNX Runtime's default settings, and one prepared image at a time."""
    image = read_image(photo, OnnxModel(bundle).preprocessing)[None]
    import onnxruntime  # After OnnxModel, which turns its telemetry off.

    session = onnxruntime.InferenceSession(bundle / "slim.onnx")
    session.run(None, {"images": image})
    start, count = time.monotonic(), 0
    while (seconds := time.monotonic() - start) < _BARE_SECONDS:
        session.run(None, {"images": image})
        count += 1
    return count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    paths = list_images(options.photos)[:300]
    photos, huge = [path.read_bytes() for path in paths], bytes(26_000_000)
    before, numbers = bare_rate(options.bundle, paths[0]), itertools.count(1)

    command = [sys.executable, "-m", "omada_jax", "serve", options.bundle, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(
                m[0] for line in server.stderr if (m := re.search(r"http://[\d.]+:\d+", line))
            )
            requests.get(f"{address}/health", timeout=60)
            start = time.monotonic()

            def client() -> list[int]:
                statuses = []
                with requests.Session() as session:
                    session.trust_env = False
                    while time.monotonic() - start < options.seconds:
                        photo = photos[(number := next(numbers)) % len(photos)]
                        photo = (
                            huge
                            if number % 100 == 5
                            else photo[:900]
                            if number % 10 == 0
                            else photo
                        )
                        reply = session.post(
                            f"{address}/predict", files={"images": photo}, timeout=60
                        )
                        statuses.append(reply.status_code)
                return statuses

            with ThreadPoolExecutor(options.clients) as pool:
                clients, memory = [pool.submit(client) for _ in range(options.clients)], []
                for _ in range(6):
                    time.sleep(options.seconds / 6)
                    memory.append(round(psutil.Process(server.pid).memory_info().rss / 1e6))
                statuses = collections.Counter(s for own in clients for s in own.result())
            rate = statuses[200] / (time.monotonic() - start)
        finally:
            server.terminate()
    bare = (before + bare_rate(options.bundle, paths[0])) / 2
    print(f"{rate:.1f} photos a second, which is {rate / bare:.0%} of the bare graph's {bare:.1f}.")
    print(f"Statuses: {dict(statuses)}. Memory over time, in MB: {memory}")


if __name__ == "__main__":
    main()
