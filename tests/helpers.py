import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np

ROOT = Path(__file__).parents[1]
TINY_RECIPE = {
    "growth_rate": 4,
    "blocks": (2, 1),
    "train_scenes": 48,
    "validation_scenes": 25,
    "test_scenes": 25,
    "batch_size": 8,
    "epochs": 2,
}

as_numpy = keras.ops.convert_to_numpy


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 255, shape).astype("float32")


def disturb(model):
    """Move every scale, shift and statistic off its initial value, where mistakes would not show."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(as_numpy(weight) + random.uniform(-0.4, 0.4, weight.shape))
    return model


def gradients(function, arrays):
    """The backend's own derivative of a scalar function, for each array."""
    tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
    if keras.backend.backend() == "jax":
        import jax

        found = jax.jit(jax.grad(lambda tensors: function(*tensors)))(tensors)
    elif keras.backend.backend() == "torch":
        import torch

        tensors = [tensor.clone().requires_grad_() for tensor in tensors]
        found = torch.autograd.grad(function(*tensors), tensors)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = function(*tensors)
        found = tape.gradient(value, tensors)
    return [as_numpy(keras.ops.cast(gradient, "float32")) for gradient in found]


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(*arguments, **environment):
    process = start_python(*arguments, **environment)
    out, err = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_for(condition, process, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def whole(data):
    """All images, all questions and all answers of a data set."""
    batches = [
        (inputs["image"], inputs["questions"], answers) for inputs, answers in data.as_numpy_iterator()
    ]
    return [np.concatenate(part) for part in zip(*batches, strict=True)]
