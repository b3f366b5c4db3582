"""Loading timm's tensors into our layers, without torch."""

import keras
import numpy as np

from keras_densenet.kernels.steps import EPSILON
from keras_densenet.layers import Activate, DenseLayer, Standardize, Transition

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


class TimmCheckpoint:
    """Hands out each of timm's tensors once, checking its shape, so that leftovers show."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.unused = {
            key: value for key, value in tensors.items() if not key.endswith(".num_batches_tracked")
        }

    def take(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        if key not in self.unused:
            raise ValueError(f"{key} is missing")
        if self.unused[key].shape != shape:
            raise ValueError(f"{key} has the shape {self.unused[key].shape}, and the model needs {shape}")
        return self.unused.pop(key)

    def load_head(self, head: keras.Layer) -> None:
        """A head with another number of classes keeps its initial weights."""
        if len(self.unused.get("classifier.weight", ())) == head.units:
            head.kernel.assign(self.take("classifier.weight", tuple(head.kernel.shape)[::-1]).T)
            head.bias.assign(self.take("classifier.bias", tuple(head.bias.shape)))

    def check_all_used(self) -> None:
        if unused := sorted(key for key in self.unused if not key.startswith("classifier.")):
            raise ValueError(f"the model has no place for {len(unused)} tensors, such as {unused[0]}")

    def load_kernel(self, key: str, kernel: keras.Variable) -> None:
        height, width, inputs, outputs = kernel.shape
        if key == "features.conv0" and inputs == 1 and f"{key}.weight" in self.unused:
            self.unused[f"{key}.weight"] = self.unused[f"{key}.weight"].sum(axis=1, keepdims=True)
        kernel.assign(self.take(f"{key}.weight", (outputs, inputs, height, width)).transpose(2, 3, 1, 0))

    def load_norm(self, key: str, consumer: Activate, block: _Block) -> None:
        """Split a batch normalisation into the block's statistics and the consumer's scale and shift."""
        gamma, beta, mean, variance = (
            self.take(f"{key}.{part}", tuple(consumer.scale.shape)).astype("float64") for part in NORM_PARTS
        )
        block.adopt(mean, variance)
        # Where this consumer's statistics differ from the first one's, the difference folds in.
        gain = gamma / np.sqrt(variance + EPSILON)
        consumer.scale.assign(gain * np.sqrt(block.variance + EPSILON))
        consumer.shift.assign(beta + gain * (block.mean - mean))


class _Block:
    """The moving statistics of a block's maps so far. Each map takes those of its first consumer."""

    def __init__(self, first: Standardize) -> None:
        self.newest = first
        self.mean = self.variance = np.zeros(0)

    def adopt(self, mean: np.ndarray, variance: np.ndarray) -> None:
        known = len(self.mean)
        self.newest.moving_mean.assign(mean[known:])
        self.newest.moving_variance.assign(variance[known:])
        self.mean = np.append(self.mean, mean[known:])
        self.variance = np.append(self.variance, variance[known:])


def load_timm(model: keras.Model, tensors: dict[str, np.ndarray]) -> None:
    checkpoint = TimmCheckpoint(tensors)
    layers = {layer.name: layer for layer in model.layers}
    basic = any(isinstance(layer, DenseLayer) and not layer.bottleneck_filters for layer in model.layers)
    if basic or "stem_pool" not in layers or not isinstance(layers["features"], Activate):
        raise ValueError("timm's checkpoints need bottlenecks, the ImageNet stem and walkthrough=False")
    checkpoint.load_kernel("features.conv0", layers["stem_conv"].kernel)
    checkpoint.load_norm("features.norm0", layers["stem_pool"], _Block(layers["stem_pool"].standardize))
    block = _Block(layers["stem_standardize"])
    for name, layer in layers.items():
        if isinstance(layer, DenseLayer):
            key = "features." + name.replace("stage", "denseblock").replace("_layer", ".denselayer")
            checkpoint.load_norm(f"{key}.norm1", layer.bottleneck, block)
            checkpoint.load_kernel(f"{key}.conv1", layer.bottleneck.kernel)
            checkpoint.load_norm(f"{key}.norm2", layer, _Block(layer.bottleneck.standardize))
            checkpoint.load_kernel(f"{key}.conv2", layer.kernel)
            block.newest = layer.standardize
        elif isinstance(layer, Transition):
            checkpoint.load_norm(f"features.{name}.norm", layer, block)
            checkpoint.load_kernel(f"features.{name}.conv", layer.kernel)
            block = _Block(layer.standardize)
    checkpoint.load_norm("features.norm5", layers["features"], block)
    if "classifier" in layers:
        checkpoint.load_head(layers["classifier"])
    checkpoint.check_all_used()
