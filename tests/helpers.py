import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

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


def made_checkpoint(blocks, growth_rate, classes=1000):
    """Random tensors under timm's keys. Every consumer gets statistics of its own."""
    random, tensors = np.random.default_rng(0), {}

    def norm(key, channels):
        for part, low in (("weight", -0.5), ("bias", -0.5), ("running_mean", -0.5), ("running_var", 0.5)):
            tensors[f"features.{key}.{part}"] = 1.5 * random.random(channels, "float32") + low

    def conv(key, outputs, inputs, size):
        values = random.random((outputs, inputs, size, size), "float32") - 0.5
        tensors[f"features.{key}.weight"] = values * (3 / size / inputs**0.5)

    channels = 2 * growth_rate
    conv("conv0", channels, 3, 7)
    norm("norm0", channels)
    for stage, depth in enumerate(blocks, 1):
        for index in range(1, depth + 1):
            key = f"denseblock{stage}.denselayer{index}"
            norm(f"{key}.norm1", channels)
            conv(f"{key}.conv1", 4 * growth_rate, channels, 1)
            norm(f"{key}.norm2", 4 * growth_rate)
            conv(f"{key}.conv2", growth_rate, 4 * growth_rate, 3)
            channels += growth_rate
        if stage < len(blocks):
            norm(f"transition{stage}.norm", channels)
            conv(f"transition{stage}.conv", channels // 2, channels, 1)
            channels //= 2
    norm("norm5", channels)
    tensors["classifier.weight"] = random.random((classes, channels), "float32") - 0.5
    tensors["classifier.bias"] = random.random(classes, "float32")
    return tensors


def made_weights(folder, blocks, growth_rate, classes):
    safetensors.numpy.save_file(made_checkpoint(blocks, growth_rate, classes), folder / "made.safetensors")
    return folder / "made.safetensors"
