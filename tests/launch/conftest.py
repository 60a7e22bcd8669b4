import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
# The scripts see only these and the stubs, so that no test can reach a real gcloud or Slurm.
TOOLS = (
    "awk bash cat chmod cp cut dirname env flock git grep gzip mkdir mktemp mv rm sed setsid sleep "
    "sort tail tar touch tr xargs echo true"
)


class Sandbox:
    """A folder with a PATH of its own. Stubs find the folder in $BOX."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        for tool in TOOLS.split():
            if not shutil.which(tool):
                pytest.skip(f"needs {tool}")
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        self.env = {"PATH": str(folder / "bin"), "BOX": str(folder), "HOME": str(folder)}

    def stub(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(f"#!/usr/bin/env bash\n{body}\n")
        path.chmod(0o755)

    def start(self, script, *arguments):
        return subprocess.Popen(
            [os.fspath(LAUNCH / script), *arguments],
            env=self.env,
            cwd=self.folder,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, script, *arguments):
        return self.finish(self.start(script, *arguments))

    def finish(self, process):
        try:
            output = process.communicate(timeout=120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_for(self, name, count):
        for _ in range(1200):
            if len(self.lines(name)) >= count:
                return
            time.sleep(0.05)
        pytest.fail(f"{name} never had {count} lines")


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)
