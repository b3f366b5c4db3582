"""Measures `keras-densenet train` from start to end, as it is now or as it was released."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import Case, read_case, wait_for_turn

RELEASE = "c2b7595"
TURN_SECONDS = 3
ROOT = Path(__file__).parents[1]


def run_in_turns(command: list[str], folder: Path) -> float:
    """The seconds for which the command ran. It is suspended between its turns."""
    wait_for_turn()
    seconds, began = 0.0, time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                if process.wait(TURN_SECONDS):
                    raise subprocess.CalledProcessError(process.returncode, command)
                return seconds + time.perf_counter() - began
            process.send_signal(signal.SIGSTOP)
            seconds += time.perf_counter() - began
            wait_for_turn()
            began = time.perf_counter()
            process.send_signal(signal.SIGCONT)


def main(case: Case) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if case.library == "released":
            subprocess.run(
                ["git", "archive", RELEASE, "--output", f"{scratch}/source.tar"], cwd=ROOT, check=True
            )
            subprocess.run(["tar", "xf", "source.tar"], cwd=scratch, check=True)
        command = [sys.executable, "-m", "apps", "train", "--out", f"{scratch}/run"]
        seconds = run_in_turns(command, Path(scratch) if case.library == "released" else ROOT)
        scores = json.loads(Path(scratch, "run/metrics.json").read_text())["test"]
        print(json.dumps({"seconds": seconds, "relational": scores["relational"]}))


if __name__ == "__main__":
    main(read_case())
