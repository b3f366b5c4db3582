"""What every measured process shares."""

import json
import math
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TURNS = 8
WAITING = "waiting for a turn"


@dataclass(frozen=True)
class Case:
    """One process's work."""

    library: (
        str  # "ours", "drop-in", "stock" (keras.applications, or its layers), "torchvision" or "released"
    )
    backend: str = "torch"
    task: str = "train"  # or "predict", "classify", "onnx", "openvino" or "command"
    model: str = "121"  # or "169", "bc100", "paper", "quick", or "block" and a depth, as in "block24"
    size: int = 224
    batch: int = 16
    precision: str = "float32"  # or "mixed_bfloat16"; for an export, "int8"
    dropout: float = 0.0
    dilation_base: int = 1
    frozen: bool = False
    steps: int = 8
    compiled: bool = False  # For torchvision.
    avx2: bool = False  # Holds the engine and oneDNN to AVX2.
    busy: bool = False  # Another process takes a core.


def read_case() -> Case:
    return Case(**json.loads(sys.argv[1]))


def wait_for_turn() -> None:
    """The parent lets another case run, and then sends a line."""
    print(WAITING, flush=True)
    sys.stdin.readline()


class Clock:
    """Times `2 + case.steps` steps, of which the second is a warm-up. The rest are taken in turns."""

    def __init__(self, case: Case, takes_turns: bool = True) -> None:
        self.case, self.count, self.takes_turns = case, 2 + case.steps, takes_turns
        self.seconds: list[float] = []
        self.file_bytes = 0
        self._began = time.perf_counter()

    def end_step(self) -> None:
        self.seconds.append(time.perf_counter() - self._began)
        timed = len(self.seconds) - 2
        if self.takes_turns and timed in range(0, self.case.steps, math.ceil(self.case.steps / TURNS) or 1):
            wait_for_turn()
        self._began = time.perf_counter()

    def time_calls(self, call: Callable[[], object]) -> None:
        for _ in range(self.count):
            call()
            self.end_step()

    def time_onnx(self, path: Path, images: object) -> None:
        import onnxruntime

        self.file_bytes = path.stat().st_size
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: images}
        self.time_calls(lambda: session.run(None, feed))

    def report(self, device_bytes: int = 0) -> None:
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        measures = {
            "ms_per_image": [1000 * seconds / self.case.batch for seconds in self.seconds[2:]],
            "start_seconds": self.seconds[0],
            "file_bytes": self.file_bytes,
            "peak_bytes": device_bytes or resident,
        }
        print(json.dumps(measures))
