"""TensorFlow's fused batch normalisation and native dilation."""

import tensorflow as tf

from keras_densenet.backends.portable import EPSILON, Kernels, Tensor


class TensorFlowKernels(Kernels):
    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        channels = x.shape[-1]
        y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            x, tf.ones(channels), tf.zeros(channels), epsilon=EPSILON
        )
        count = tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), "float32")
        return y, mean, unbiased * ((count - 1) / count)

    def convolve(self, x: Tensor, kernel: Tensor, rate: tuple[int, int]) -> Tensor:
        # Keras goes through space-to-batch, whose cost grows with the rate.
        return tf.nn.conv2d(x, kernel, strides=1, padding="SAME", dilations=list(rate))
