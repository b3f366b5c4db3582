"""How much memory this process can still get."""

import contextlib
from pathlib import Path

import psutil

CONTROL_GROUP = Path("/sys/fs/cgroup")


def available_memory() -> int:
    """In bytes. A container's limit and `ulimit -v` count too."""
    limits, process = [psutil.virtual_memory().available], psutil.Process()
    with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
        limits.append(int((CONTROL_GROUP / "memory.max").read_text()) - process.memory_info().rss)
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    return max(0, min(limits))
