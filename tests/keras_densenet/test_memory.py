"""Gradient checkpointing, by the peak memory of a real training step."""

import sys

import pytest

from tests.helpers import run_python

PEAKS = """
import re, sys
from pathlib import Path
import keras, numpy as np
import keras_densenet as kd

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def step(model, side):
    model.train_on_batch(np.random.uniform(0, 255, (8, side, side, 3)).astype("float32"), np.zeros((8, 2)))

options = {"bottleneck": False, "stem": "small", "classes": 2, "input_shape": (None, None, 3)}
model = kd.DenseNet((int(sys.argv[1]),), 4, **options)
if sys.argv[2] == "backend":
    kd.kernels.CPU_ENGINE.can_run = lambda *_: False
model.compile("sgd", "mse")
step(model, 4)  # Whatever tracing and compiling take is in the baseline.
baseline = peak()
step(model, 160)
print((peak() - baseline) / (8 * 160 * 160 * 4))
"""


def channels_in_memory(depth, kernels="engine", **environment):
    """A step's peak memory, in units of one channel of the batch."""
    process = run_python("-c", PEAKS, depth, kernels, JAX_DISABLE_MOST_OPTIMIZATIONS="0", **environment)
    assert process.returncode == 0, process.stderr
    return float(process.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["engine", "backend"])
def test_a_training_steps_memory_is_linear_in_depth(kernels):
    # These blocks end 40 and 136 channels wide. Their layers' inputs add up to 176 and 2,240 channels.
    shallow, deep = channels_in_memory(8, kernels), channels_in_memory(32, kernels)
    assert 136 < deep < 2240 and deep / shallow < 6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
def test_without_recomputation_the_same_measure_is_quadratic():
    assert channels_in_memory(32, KERAS_DENSENET_KERNELS="reference") > 2240
