"""Adam as one TensorFlow operation for each weight. Keras's takes twenty, and is slow to trace and run."""

from typing import Any

import keras
import tensorflow as tf

from keras_densenet.utils.keras_internals import adam_moments
from keras_densenet.utils.types import Tensor


@keras.saving.register_keras_serializable("keras_densenet")
class FusedAdam(keras.optimizers.Adam):
    """It has the state and the updates of `keras.optimizers.Adam`, without `amsgrad`."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if tf.distribute.has_strategy():
            return super().update_step(gradient, variable, learning_rate)
        step, (momentum, velocity) = tf.cast(self.iterations + 1, tf.float32), adam_moments(self, variable)
        return tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
