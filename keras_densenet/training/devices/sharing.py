"""Dividing one machine's GPUs and cores among processes that train side by side."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from keras_densenet.utils.processes import usable_cores

GPU_MEMORY_FRACTION = 0.9


def visible_gpus() -> list[str]:
    """Asking the backend would make this process take the GPUs itself."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in map(str.strip, chosen.split(",")) if name and name != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if query.returncode else query.stdout.split()


def share_of_machine(index: int, count: int) -> tuple[list[int], dict[str, str]]:
    """The cores and the environment for process `index` of `count`. Limits that the user has set stay."""
    cores, gpus = usable_cores(), visible_gpus()
    own = cores[index * len(cores) // count : (index + 1) * len(cores) // count]
    own = own if count <= len(cores) else [cores[index % len(cores)]]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), str(len(own)))
    if gpus and (sharing := len(range(index % len(gpus), count, len(gpus)))) > 1:
        # Each of these would otherwise take nearly all of a GPU's memory at its start.
        limits["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        limits["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{GPU_MEMORY_FRACTION / sharing:.3f}"
    environment = {name: os.environ.get(name, value) for name, value in limits.items()}
    return own, environment | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})


def pin_to_cores(process_id: int, cores: Sequence[int]) -> None:
    """JAX has no setting for its threads, and takes every core that it may use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(process_id, cores)
