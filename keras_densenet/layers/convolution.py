"""The convolution outside the dense stages. It keeps Keras's class name, by which saved weights are keyed."""

from typing import Any

import keras
from keras import ops

from keras_densenet.kernels import CPU_ENGINE, select_kernels
from keras_densenet.kernels.steps import Step
from keras_densenet.layers.common import register
from keras_densenet.utils.types import Tensor


@register
class Conv2D(keras.layers.Conv2D):
    """Keras's `Conv2D`, run by the CPU engine where that is chosen."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if self.use_bias and self.kernel_size == self.strides == (1, 1) and self._is_plain():
            # On a CPU, JAX trains this in half the time of the convolution.
            rows = ops.matmul(ops.reshape(inputs, (-1, inputs.shape[-1])), self.kernel[0, 0]) + self.bias
            return ops.reshape(self.activation(rows), (*ops.shape(inputs)[:-1], self.filters))
        kernels, size, stride = select_kernels(inputs, self, training), self.kernel_size[0], self.strides[0]
        if kernels is not CPU_ENGINE or not self._suits_engine(inputs):
            return super().call(inputs)
        if self.padding == "same" and size > 1:
            inputs = ops.pad(inputs, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
        operation: Any = "convolve" if size == stride == 1 else "convolve_valid"
        step = Step(operation, kernel=ops.convert_to_tensor(self.kernel), stride=stride)
        return self.activation(kernels.run(inputs, [step], training).y)

    def _is_plain(self) -> bool:
        return (self.dilation_rate, self.groups, self.data_format) == ((1, 1), 1, "channels_last")

    def _suits_engine(self, inputs: Tensor) -> bool:
        """Whether it is square, dense and without bias, and pads all sides alike."""
        size, stride = self.kernel_size[0], self.strides[0]
        square = (self.kernel_size, self.strides) == ((size, size), (stride, stride))
        plain = square and self._is_plain() and not self.use_bias
        symmetric = size % 2 and (
            stride == 1 or all(side and side % stride == 1 for side in inputs.shape[1:3])
        )
        return plain and (self.padding == "valid" or symmetric)
