"""The CPU engine on TensorFlow: `tf.numpy_function`, which copies nothing, inside a custom gradient."""

from collections.abc import Callable

import tensorflow as tf

from keras_densenet.kernels.cpu_adapter import WEIGHT_FIELDS, EngineAdapter, EngineCall, in_keras_step
from keras_densenet.kernels.recompute import CONCATENATIONS, Backward
from keras_densenet.kernels.reference import Tensors
from keras_densenet.kernels.steps import Steps, tensors_of, with_tensors
from keras_densenet.kernels.tensorflow_kernels import may_call_python, without_gradients
from keras_densenet.utils.types import Shape, Tensor

# In inference on fewer positions of a batch, calling Python costs more than the engine gains.
MIN_POSITIONS = 500


def _call(function: Callable[[Tensors], Tensors], inputs: Tensors, shapes: list[Shape]) -> Tensors:
    outputs = tf.numpy_function(
        lambda *arrays: function(arrays), inputs, [tf.float32] * len(shapes), stateful=False
    )
    outputs = tf.nest.flatten(outputs)  # A single output comes alone.
    for output, shape in zip(outputs, shapes, strict=True):
        output.set_shape(shape)
    return outputs


class TensorFlowAdapter(EngineAdapter):
    def can_run(self, x: Tensor, training: bool) -> bool:
        one_cpu = not tf.config.get_visible_devices("GPU") and not tf.distribute.has_strategy()
        if not (one_cpu and may_call_python()):
            return False
        positions = x.shape[:-1].num_elements()
        return training or (in_keras_step() and (positions is None or positions >= MIN_POSITIONS))

    def call(self, x: Tensor, steps: Steps, room: int | None, last: bool) -> tuple[Tensor, Tensors]:
        parts = CONCATENATIONS.take(x) or (x,)
        call = EngineCall.of(steps, parts, room is not None)
        steps = with_tensors(steps, map(tf.convert_to_tensor, tensors_of(steps)))
        inputs = [*parts, *tensors_of(steps)]
        outputs = _call(call.forward, inputs, call.forward_shapes(inputs))

        def backward(gradient: Tensor) -> Tensors:
            saved = [*call.residuals(inputs, outputs), tf.convert_to_tensor(gradient)]
            results = [
                _call(each.backward, saved, each.backward_shapes(saved)) for each in call.backward_calls()
            ]
            return without_gradients(tf.nest.flatten(results))

        @tf.custom_gradient
        def layer(x: Tensor, *weights: Tensor) -> tuple[Tensor, Backward]:
            # The graph is pruned of this concatenation unless something but the engine reads it.
            return tf.concat([*parts, outputs[-1]], axis=-1) if call.appends else outputs[-1], backward

        y = layer(x, *tensors_of(steps, WEIGHT_FIELDS))
        if call.appends:
            CONCATENATIONS.leave(y, (*parts, outputs[-1]))
        elif not last:
            CONCATENATIONS.leave(x, parts)
        return y, call.split(outputs)[0]
