"""The dense block's arithmetic in `keras.ops`. It defines what every faster kernel must compute."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from keras import ops

Tensor: TypeAlias = Any

EPSILON = 1e-5


class Kernels:
    """Stateless operations on channels-last maps. Scales, shifts and statistics are float32."""

    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel at mean 0 and variance 1 over the batch, with its mean and biased variance."""
        wide = ops.cast(x, "float32")
        mean = ops.mean(wide, axis=(0, 1, 2))
        centred = wide - mean
        variance = ops.mean(ops.square(centred), axis=(0, 1, 2))
        return ops.cast(centred * ops.rsqrt(variance + EPSILON), x.dtype), mean, variance

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return x * ops.cast(scale, x.dtype) + ops.cast(shift, x.dtype)

    def activate(self, features: Sequence[Tensor], scale: Tensor, shift: Tensor) -> Tensor:
        """Concatenate, scale, shift, ReLU."""
        x = ops.concatenate(list(features), axis=-1) if len(features) > 1 else features[0]
        return ops.relu(self.scale_shift(x, scale, shift))

    def convolve(self, x: Tensor, kernel: Tensor, rate: tuple[int, int]) -> Tensor:
        """A stride-1 convolution that keeps the map's size."""
        return ops.conv(x, kernel, padding="same", dilation_rate=rate, data_format="channels_last")

    def halve(self, x: Tensor) -> Tensor:
        """2×2 average pooling."""
        return ops.average_pool(x, 2, strides=2, data_format="channels_last")

    def activate_convolve(
        self,
        features: Sequence[Tensor],
        scale: Tensor,
        shift: Tensor,
        kernel: Tensor,
        rate: tuple[int, int],
    ) -> Tensor:
        """`activate`, then `convolve`, in a training step."""
        return self.convolve(self.activate(features, scale, shift), kernel, rate)
