"""Where the CPU engine spends a training step of DenseNet-121, and each kernel's share of the peak."""

import time
from collections import defaultdict
from typing import Any

import numba

from benchmarks.keras_case import time_fit
from benchmarks.keras_models import build
from benchmarks.measure import Case, Clock
from keras_densenet.kernels.cpu import direct, launch, memory, operations, spatial, stems, strided, threads
from keras_densenet.kernels.cpu.matmul import ROWS, matmul


@numba.njit(nogil=True)
def _repeat_product(count: int, a: int, b: int, c: int) -> None:
    for _ in range(count):
        matmul((ROWS, 128, 32), (a, 144, 1), (b, 32), (c, 32), False)


def peak() -> float:
    """Multiply-adds a second on all threads, for a product that stays in the first-level cache."""
    count, arrays = 100_000, memory.empty((threads.thread_count(), 3, 8192))
    arrays[:], seconds = 0, []
    for _ in range(5):
        began = time.perf_counter()
        threads.run_shares(
            lambda share: _repeat_product(count, *map(memory.address, arrays[share])), len(arrays)
        )
        seconds.append(time.perf_counter() - began)
    return len(arrays) * count * ROWS * 128 * 32 / min(seconds)


def products(kernel: Any, arguments: Any, tasks: int) -> int:
    """The multiply-adds of a launch's matrix products. Winograd's transforms are not counted."""
    if kernel in (strided.forward, strided.kernel_gradient):
        geometry = arguments[0]
        return tasks * geometry.out_width * geometry.size**2 * geometry.channels * geometry.filters
    for module, each in ((direct, 1), (spatial, spatial.PLANES)):
        if kernel is module.forward:
            return tasks * each * arguments[0].channels * arguments[2]
        if kernel is module.backward:
            return 2 * tasks * each * arguments[0].channels * arguments[2].channels
    return 0


def main(case: Case) -> None:
    launches: dict[Any, list[tuple[float, int]]] = defaultdict(list)
    clock = Clock(case, takes_turns=False)

    def timed(kernel: Any, arguments: Any, tasks: int, *rest: Any, **options: Any) -> Any:
        began = time.perf_counter()
        sums = launch.launch(kernel, arguments, tasks, *rest, **options)
        if len(clock.seconds) >= 2:
            launches[kernel].append((time.perf_counter() - began, products(kernel, arguments, tasks)))
        return sums

    operations.launch = stems.launch = timed
    time_fit(build(case), clock)
    operations.launch = stems.launch = launch.launch
    rest, images, best = sum(clock.seconds[2:]), case.steps * case.batch, peak()
    print(f"Peak: {2 * best / 1e9:.0f} GFLOPS\n\n| Kernel | ms an image | Share of peak |\n|---|---|---|")
    for kernel, each in launches.items():
        seconds, work = map(sum, zip(*each, strict=True))
        name, rest = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}", rest - seconds
        print(
            f"| `{name}` | {1000 * seconds / images:.1f} | {f'{work / seconds / best:.0%}' if work else ''} |"
        )
    print(f"| Python, the head and Adam | {1000 * rest / images:.1f} | |")


if __name__ == "__main__":
    main(Case("ours", steps=10))
