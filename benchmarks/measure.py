"""What every measured process shares."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """One process's work."""

    library: (
        str  # "ours", "drop-in", "stock" (keras.applications, or stock layers) "torchvision" or "released"
    )
    backend: str = "torch"
    task: str = "train"  # or "predict", "classify", "onnx" or "command"
    model: str = "121"  # or "169", "bc100", "paper", "quick", or "block" and a depth, as in "block24"
    size: int = 224
    batch: int = 16
    precision: str = "float32"
    dropout: float = 0.0
    dilation_base: int = 1
    frozen: bool = False
    steps: int = 6
    compiled: bool = False  # For torchvision.
    avx2: bool = False  # Holds the engine and oneDNN to AVX2.
    busy: bool = False  # Another process takes a core.


def read_case() -> Case:
    return Case(**json.loads(sys.argv[1]))


def time_calls(call: Callable[[], object], count: int) -> list[float]:
    """The moment at which each call ended."""
    ends = []
    for _ in range(count):
        call()
        ends.append(time.perf_counter())
    return ends


def time_onnx(path: Path, images: object, count: int) -> list[float]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: images}
    return time_calls(lambda: session.run(None, feed), count)


def report(case: Case, began: float, ends: list[float], device_bytes: int = 0) -> None:
    """Print the measures of `2 + case.steps` steps. The second step is a warm-up."""
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    steps = [1000 * (end - start) / case.batch for start, end in pairwise(ends[1:])]
    print(
        json.dumps(
            {"ms_per_image": steps, "start_seconds": ends[0] - began, "peak_bytes": device_bytes or resident}
        )
    )
