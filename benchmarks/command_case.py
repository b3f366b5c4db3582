"""Measures `keras-densenet train` from start to end, as it is now or as it was released."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Case, read_case

RELEASE = "c2b7595"
ROOT = Path(__file__).parents[1]


def main(case: Case) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if case.library == "released":
            subprocess.run(
                ["git", "archive", RELEASE, "--output", f"{scratch}/source.tar"], cwd=ROOT, check=True
            )
            subprocess.run(["tar", "xf", "source.tar"], cwd=scratch, check=True)
        command = [sys.executable, "-m", "apps", "train", "--out", f"{scratch}/run"]
        began = time.perf_counter()
        subprocess.run(command, cwd=scratch if case.library == "released" else ROOT, check=True)
        seconds = time.perf_counter() - began
        scores = json.loads(Path(scratch, "run/metrics.json").read_text())["test"]
        print(json.dumps({"start_seconds": seconds, "relational": scores["relational"]}))


if __name__ == "__main__":
    main(read_case())
