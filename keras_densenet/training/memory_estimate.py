"""Refusing a batch that cannot fit, before the system kills the process for it."""

import math

import keras

from keras_densenet.errors import InputError
from keras_densenet.layers import DenseLayer
from keras_densenet.training.devices.sharing import visible_gpus
from keras_densenet.utils.memory import available_memory

# Beside what it saves, a step holds about this many copies of its largest feature map.
WORKING_COPIES = 6
# Weights, gradients and two moments of the optimizer.
WEIGHT_COPIES = 4


def bytes_per_image(model: keras.Model) -> int:
    """A training step's memory for each image: what the layers save, and their working copies."""
    saved, largest = 0, 0
    for layer in model.layers:
        for output in keras.tree.flatten(layer.output):
            if len(output.shape) == 4 and None not in output.shape[1:]:
                positions, channels = math.prod(output.shape[1:3]), output.shape[3]
                made = (
                    layer.filters + (layer.bottleneck_filters or 0)
                    if isinstance(layer, DenseLayer)
                    else channels
                )
                size = 4 if layer.compute_dtype == "float32" else 2
                saved, largest = saved + size * positions * made, max(largest, size * positions * channels)
    return saved + WORKING_COPIES * largest


def check_memory(model: keras.Model, batch_size: int, processes: int = 1) -> None:
    """A GPU's allocator refuses by itself, so this is for a CPU only."""
    each, free = bytes_per_image(model), available_memory() - 4 * WEIGHT_COPIES * model.count_params()
    if each * batch_size / processes > free and not visible_gpus():
        fitting = int(0.8 * free / each) * processes if each else 0
        remedy = (
            f"Use --batch-size {2 ** int(math.log2(fitting))}" if fitting >= 2 else "Use a smaller image size"
        )
        raise InputError(
            f"A batch of {batch_size:,} needs about {each * batch_size / processes / 1e9:.1f} GB of memory, "
            f"and {max(0, free) / 1e9:.1f} GB are free. {remedy}."
        )
