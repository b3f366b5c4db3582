"""Runs each case in a fresh process. Cases take turns, so that a change in the host's load meets them all."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from typing import IO, Any

from benchmarks.measure import WAITING, Case

# Page faults are otherwise a third of torchvision's time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# JAX and TensorFlow would each take most of a GPU's memory at once.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


@cache
def run_together(cases: tuple[Case, ...], torchvision_python: str) -> list[dict[str, Any]]:
    """Each case's measures. All start at once, and then one at a time takes its timed steps."""
    results: list[dict[str, Any]] = [{} for _ in cases]
    with ExitStack() as stack:
        if any(case.busy for case in cases):
            stack.enter_context(_process([sys.executable, "-c", "while True: pass"]))
        running = []
        for case, result in zip(cases, results, strict=True):
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            running.append(
                _turns(case, stack.enter_context(_start(case, torchvision_python, log)), log, result)
            )
        while running:
            running = [turns for turns in running if next(turns, False)]
    return results


def _turns(case: Case, process: Any, log: IO[str], result: dict[str, Any]) -> Iterator[bool]:
    """Yields whenever the process waits, and lets it go on when resumed. Its last line goes into `result`."""
    line = ""
    for line in process.stdout:
        if line.strip() == WAITING:
            yield True
            print(file=process.stdin, flush=True)
    if process.wait():
        log.seek(0)
        sys.exit(f"{case} failed:\n{log.read()[-2000:]}")
    result |= json.loads(line)


def _start(case: Case, torchvision_python: str, log: IO[str]) -> Any:
    python, module, environment = sys.executable, "keras_case", {"KERAS_BACKEND": case.backend} | SHARED_GPU
    if case.library == "torchvision":
        python, module, environment = torchvision_python, "torchvision_case", KEEP_FREED_MEMORY
    elif case.task == "command":
        module = "command_case"
    return _process(
        [python, "-m", f"benchmarks.{module}", json.dumps(asdict(case))],
        env=os.environ | environment | (AVX2 if case.avx2 else {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
    )


@contextmanager
def _process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()
