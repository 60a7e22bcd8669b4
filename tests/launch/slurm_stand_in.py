"""Enough of Slurm to run job arrays on this machine, one element at a time.

    python tests/launch/slurm_stand_in.py launch/slurm.sh -- compare FLAGS

From the manual of Slurm 22.05: an array's own id stands for all its elements, and is also the job
id of the last; an index must be below MaxArraySize; a job whose dependency has failed stays in the
queue, unless it was submitted with --kill-on-invalid-dep=yes.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SRUN = 'while [[ $1 == -* ]]; do shift; done; "$@"; exit'


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)

    def install(self):
        """Writes the commands to `bin`, which has to be on the PATH."""
        (self.folder / "bin").mkdir(exist_ok=True)
        itself = shlex.join([sys.executable, "-S", __file__, "--as", str(self.folder)])
        bodies = {name: f'{itself} {name} "$@"' for name in ("sbatch", "scontrol", "squeue")}
        for name, body in (bodies | {"srun": SRUN}).items():
            (self.folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
            (self.folder / "bin" / name).chmod(0o755)
        return self

    @property
    def jobs(self):
        path = self.folder / "jobs.json"
        return json.loads(path.read_text()) if path.exists() else {}

    @contextlib.contextmanager
    def _changed(self):
        yield (jobs := self.jobs)
        (self.folder / "jobs.json").write_text(json.dumps(jobs))

    def sbatch(self, *words):
        count = next(n for n, word in enumerate(words) if not word.startswith("-"))
        options = dict(word.removeprefix("--").partition("=")[::2] for word in words[:count])
        indices = options["array"].partition("%")[0].split(",")
        if max(map(int, indices)) >= int(os.environ.get("MAX_ARRAY_SIZE", "1001")):
            sys.exit("sbatch: error: Invalid job array specification")
        with self._changed() as jobs:
            array = 100 + len(jobs)
            script = shutil.copy(words[count], self.folder / f"spooled{array}")
            for place, index in enumerate(reversed(indices)):
                jobs[f"{array}_{index}"] = {
                    "id": array + place,
                    "state": "PENDING",
                    "starts": 0,
                    "options": options,
                    "command": [str(script), *words[count + 1 :]],
                }
        print(f"{array};cluster" if "parsable" in options else f"Submitted batch job {array}")

    def scontrol(self, verb, name):
        assert verb == "requeue"
        with self._changed() as jobs:
            for job in _named(jobs, name):
                job["state"] = "PENDING"

    def squeue(self, *_options):
        print(*(name for name, job in self.jobs.items() if job["state"] == "PENDING"), sep="\n")

    def drain(self, env, cwd=None):
        """Runs all that can run. The newest goes first, so that only dependencies give order."""
        while name := self._next():
            with self._changed() as jobs:
                job, (array, index) = jobs[name], name.split("_")
                job.update(state="RUNNING", starts=job["starts"] + 1)
            given = {"JOB_ID": job["id"], "ARRAY_JOB_ID": array, "ARRAY_TASK_ID": index}
            given |= {"RESTART_COUNT": job["starts"] - 1}
            own = env | {f"SLURM_{key}": str(value) for key, value in given.items()}
            codes = {"%%": "%", "%A": array, "%a": index}
            log = re.sub("%.", lambda code, codes=codes: codes[code[0]], job["options"]["output"])
            with open(log, "a") as file:
                ended = subprocess.run(job["command"], env=own, cwd=cwd, stdout=file, stderr=file)
            with self._changed() as jobs:
                if jobs[name]["state"] == "RUNNING":
                    jobs[name]["state"] = "FAILED" if ended.returncode else "COMPLETED"

    def _next(self):
        with self._changed() as jobs:
            ready = None
            for name, job in jobs.items():
                kind, *earlier = job["options"].get("dependency", "afterok").split(":")
                assert kind == "afterok"
                states = {each["state"] for other in earlier for each in _named(jobs, other)}
                if job["state"] == "PENDING" and states <= {"COMPLETED"}:
                    ready = name
                is_doomed = job["state"] == "PENDING" and states & {"FAILED", "CANCELLED"}
                if is_doomed and job["options"].get("kill-on-invalid-dep") == "yes":
                    job["state"] = "CANCELLED"
            return ready


def _named(jobs, wanted):
    found = [job for name, job in jobs.items() if wanted in (name, name.split("_")[0])]
    return found or [next(job for job in jobs.values() if str(job["id"]) == wanted)]


def _main(words):
    if words[0] == "--as":
        return getattr(Cluster(words[1]), words[2])(*words[3:])
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder).install()
        env = os.environ | {"PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}"}
        if status := subprocess.run(words, env=env).returncode:
            return status
        cluster.drain(env)
        for name, job in sorted(cluster.jobs.items()):
            print(f"{name:<8} {job['state']:<10} {job['starts']} start(s)")
        return any(job["state"] != "COMPLETED" for job in cluster.jobs.values())


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
