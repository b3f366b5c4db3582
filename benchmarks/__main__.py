"""Runs each case in a fresh process, ours and its peer in turn, and prints Markdown tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from benchmarks.comparisons import SECTIONS, Comparison
from benchmarks.measure import Case

BACKENDS = ("tensorflow", "jax", "torch")
# Page faults are otherwise a third of torchvision's time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


@cache
def run(case: Case, torchvision_python: str) -> dict[str, Any]:
    python, module, environment = sys.executable, "keras_case", {"KERAS_BACKEND": case.backend}
    if case.library == "torchvision":
        python, module, environment = torchvision_python, "torchvision_case", KEEP_FREED_MEMORY
    elif case.task == "command":
        module = "command_case"
    command = [python, "-m", f"benchmarks.{module}", json.dumps(asdict(case))]
    environment = os.environ | environment | (AVX2 if case.avx2 else {})
    with subprocess.Popen([sys.executable, "-c", "while True: pass" if case.busy else ""]) as neighbour:
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        finally:
            neighbour.kill()
    if done.returncode:
        sys.exit(f"{case} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def figure(case: Case, measure: str, torchvision_python: str) -> tuple[float, str]:
    """A measure's value, and how it is printed."""
    result = run(case, torchvision_python)
    if measure == "step":
        times = result["ms_per_image"]
        median = statistics.median(times)
        return median, f"{median:.1f} ms ({min(times):.1f}–{max(times):.1f})"
    if measure == "start":
        accuracy = f", {result['relational']:.2%} relational" if "relational" in result else ""
        return result["start_seconds"], f"{result['start_seconds']:.1f} s{accuracy}"
    if measure == "peak":
        return result["peak_bytes"], f"{result['peak_bytes'] / 1e9:.2f} GB"
    doubled = run(replace(case, batch=2 * case.batch, steps=0), torchvision_python)
    growth = (doubled["peak_bytes"] - result["peak_bytes"]) / case.batch
    return growth, f"{growth / 1e6:.1f} MB"


def row(comparison: Comparison, torchvision_python: str) -> str:
    ours, shown = figure(comparison.ours, comparison.measure, torchvision_python)
    cells = [comparison.label, comparison.ours.backend, shown, "", ""]
    if comparison.peer:
        peers = filter(None, (comparison.peer, comparison.other_peer))
        peer, shown = min(figure(each, comparison.measure, torchvision_python) for each in peers)
        cells[3:] = shown, f"{peer / ours:.2f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--torchvision-python", default=".venv-torchvision/bin/python")
    options = parser.parse_args()
    for section in options.sections:
        print(f"\n### {section}\n\n| Measure | Backend | Ours | Peer | Peer ÷ ours |\n|---|---|---|---|---|")
        for backend in options.backends:
            for comparison in SECTIONS[section](backend):
                print(row(comparison, options.torchvision_python), flush=True)


if __name__ == "__main__":
    main()
