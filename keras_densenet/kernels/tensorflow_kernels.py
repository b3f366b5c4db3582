"""The TensorFlow kernels: fused batch normalisation and native dilation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import tensorflow as tf
from keras.random import SeedGenerator

from keras_densenet.kernels import im2col
from keras_densenet.kernels.recompute import Backward, CheckpointedKernels, Forward
from keras_densenet.kernels.reference import HIGHER_DERIVATIVES, Rate, Tensors, report
from keras_densenet.kernels.steps import EPSILON
from keras_densenet.utils.types import Tensor

# TensorFlow has no public form of these. Without them, the reference runs.
try:
    from tensorflow.compiler.tf2xla.python.xla import optimization_barrier
    from tensorflow.python.framework.config import is_op_determinism_enabled

    _xla_context = tf.__internal__.get_enclosing_xla_context
except ImportError, AttributeError:
    _xla_context = None

# The functions that `fit`, `evaluate` and `predict` trace. No export holds them.
KERAS_GRAPH_NAMES = ("one_step_on_data", "one_step_on_data_distributed")


@cache
def _devices_are_known() -> bool:
    """False on a TPU, and on a GPU that a plugin such as Apple's supplies."""
    kinds = {device.device_type for device in tf.config.get_visible_devices()}
    return kinds <= ({"CPU", "GPU"} if tf.test.is_built_with_gpu_support() else {"CPU"})


@cache
def _has_dilated_gradients(dtype: tf.DType) -> bool:
    """On a CPU only oneDNN has them, and TensorFlow uses it on some processors and for some types."""
    with tf.init_scope():
        x, kernel = tf.zeros((1, 8, 8, 1), dtype), tf.zeros((3, 3, 1, 1), dtype)
        try:
            _native_gradients(x, x, kernel, (2, 2))
        except tf.errors.OpError:
            return False
    return True


def _is_native(x: Tensor, rate: Rate) -> bool:
    return max(rate) == 1 or _has_dilated_gradients(x.dtype)


def may_call_python() -> bool:
    """Whether the graph being traced is sure to run in this process, and without XLA."""
    in_step = tf.compat.v1.get_default_graph().name in KERAS_GRAPH_NAMES if tf.inside_function() else False
    return in_step and not _xla_context()


def without_gradients(gradients: Tensors) -> Tensors:
    return [tf.raw_ops.PreventGradient(input=each, message=HIGHER_DERIVATIVES) for each in gradients]


def _filled(x: Tensor, value: float) -> Tensor:
    return tf.constant(np.full(x.shape[-1], value, "float32"))


def _positions(x: Tensor) -> Tensor:
    return tf.cast(tf.size(x, tf.int64) // x.shape[-1], tf.float32)


def _is_replicated() -> bool:
    """Whether this device has only a shard of the batch. Fused kernels would then get wrong statistics."""
    context = tf.distribute.get_replica_context()
    return context is not None and context.num_replicas_in_sync > 1


class TensorFlowKernels(CheckpointedKernels):
    def can_run(self, x: Tensor) -> bool:
        on_tpu = isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)
        return _xla_context is not None and _devices_are_known() and not on_tpu

    def custom_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        @tf.custom_gradient
        def function(*inputs: Tensor) -> tuple[Tensors, Backward]:
            outputs, residuals = forward(*inputs)

            def backward_rule(*gradients: Tensor) -> Tensors:
                grad_maps = [
                    each for each, output in zip(gradients, outputs, strict=True) if output.shape.rank == 4
                ]
                # Left free, the recomputation would run at once, or be merged with the forward pass.
                if _xla_context():
                    results = backward(*optimization_barrier(*grad_maps, *residuals, *constants))
                else:
                    with tf.control_dependencies(grad_maps[:1]):
                        results = backward(*grad_maps, *residuals, *constants)
                return without_gradients(results)

            return outputs, backward_rule

        return function(*map(tf.convert_to_tensor, inputs))

    def gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return tape.gradient(value, x)

    @contextmanager
    def exact_float32(self) -> Iterator[None]:
        before = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(before)

    def report_if(self, condition: Tensor, message: str, x: Tensor, fatal: bool) -> Tensor:
        if tf.executing_eagerly():
            return super().report_if(condition, message, x, fatal)
        if _xla_context is None or _xla_context():
            # XLA drops assertions. NaN at least keeps the result from looking plausible.
            return x + tf.cast(tf.where(condition, np.nan, 0.0), x.dtype) if fatal else x
        if fatal:
            action = tf.raw_ops.Assert(condition=~condition, data=[message])
        elif may_call_python():
            action = tf.numpy_function(lambda true: report(message, False) if true else None, [condition], [])
        else:
            return x
        with tf.control_dependencies([action]):
            return tf.identity(x)

    def normalize(
        self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor = None, shift: Tensor = None
    ) -> Tensor:
        if is_op_determinism_enabled():  # A GPU then refuses the fused kernel's gradient.
            return super().normalize(x, mean, variance, scale, shift)
        if scale is None:
            scale, shift = _filled(x, 1), _filled(x, 0)
        return tf.raw_ops.FusedBatchNormV3(
            x=x, scale=scale, offset=shift, mean=mean, variance=variance, epsilon=EPSILON, is_training=False
        ).y

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        if is_op_determinism_enabled():
            return super().scale_shift(x, scale, shift)
        # One pass over the map, ReLU included, where a product and a sum take three.
        return self.normalize(x, _filled(x, 0), _filled(x, 1 - EPSILON), scale, shift)

    def scale_shift_gradients(
        self, gradient: Tensor, x: Tensor, scale: Tensor, downstream: Tensor
    ) -> Tensors:
        if is_op_determinism_enabled():
            return super().scale_shift_gradients(gradient, x, scale, downstream)
        identity: Tensors = _filled(x, 0), _filled(x, 1 - EPSILON), []
        grad_x, grad_scale, grad_shift = _fused_gradients(gradient, x, scale, identity, in_training=False)
        return grad_x if downstream is None else grad_x + downstream, grad_scale, grad_shift

    def batch_mean(self, total: Tensor, x: Tensor) -> Tensor:
        if not _is_replicated():
            return super().batch_mean(total, x)
        total, count = tf.distribute.get_replica_context().all_reduce("sum", [total, _positions(x)])
        return total / count

    def batch_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        if _is_replicated():
            return super().batch_norm(x, scale, shift)
        if scale is None:
            scale, shift = _filled(x, 1), _filled(x, 0)
        y, mean, unbiased, *saved = tf.raw_ops.FusedBatchNormV3(
            x=x, scale=scale, offset=shift, mean=[], variance=[], epsilon=EPSILON
        )
        return y, mean, unbiased * (1 - 1 / _positions(x)), saved

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        if _is_replicated():
            return super().batch_norm_gradients(gradient, x, scale, saved)
        return _fused_gradients(gradient, x, _filled(x, 1) if scale is None else scale, saved, True)

    def random_int16(self, like: Tensor, seeds: SeedGenerator) -> Tensor:
        size, pairs = tf.unstack(tf.shape(like)[:-1]), (like.shape[-1] + 1) // 2
        bits = tf.random.stateless_uniform(
            [*size, pairs], tf.cast(seeds.next(), tf.int32), None, None, tf.int32
        )
        return tf.reshape(tf.bitcast(bits, tf.int16), [*size, 2 * pairs])

    def relu(self, x: Tensor) -> Tensor:
        return tf.nn.relu(x)

    def relu_gradient(self, gradient: Tensor, active: Tensor) -> Tensor:
        return tf.raw_ops.ReluGrad(gradients=gradient, features=active)

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        if not _is_native(x, rate):
            return super().convolve(x, kernel, rate)
        # Keras goes through space-to-batch, whose cost grows with the rate.
        return tf.nn.conv2d(x, kernel, strides=1, padding="SAME", dilations=list(rate))

    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors:
        # oneDNN is slow for the gradient of a 1×1 kernel, and a hundred times so for one wider than the map.
        sizes = x.shape[1:3]
        may_overhang = any(
            step > 1 and 2 * step >= (size or 0) for size, step in zip(sizes, rate, strict=True)
        )
        if may_overhang and None in sizes:
            # It sets how far the gradient is padded.
            rate = tuple(tf.unstack(tf.minimum(rate, tf.shape(x)[1:3])))
        if may_overhang or kernel.shape[:2] == (1, 1) or not _is_native(x, rate):
            return im2col.convolve_gradients(gradient, x, kernel, rate)
        return _native_gradients(gradient, x, kernel, rate)

    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        padded = tf.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        with tf.GradientTape() as tape:
            tape.watch(padded)
            pooled = tf.nn.max_pool2d(padded, 3, 2, "VALID")
        return (tape.gradient(pooled, padded, gradient)[:, 1:-1, 1:-1],)

    def average_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        # Faster than oneDNN's gradient of the pooling.
        spread = tf.image.resize(gradient / 4, 2 * tf.shape(gradient)[1:3], "nearest")
        if not all(side and side % 2 == 0 for side in x.shape[1:3]):
            spread = tf.pad(spread, tf.stack([[0] * 4, tf.shape(x) - tf.shape(spread)], axis=1))
        return (tf.ensure_shape(spread, x.shape),)


def _native_gradients(gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors:
    options = {"out_backprop": gradient, "strides": [1] * 4, "padding": "SAME", "dilations": [1, *rate, 1]}
    return (
        tf.raw_ops.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=kernel, **options),
        tf.raw_ops.Conv2DBackpropFilter(input=x, filter_sizes=kernel.shape, **options),
    )


def _fused_gradients(
    gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors, in_training: bool
) -> Tensors:
    reserves = {f"reserve_space_{index}": tensor for index, tensor in enumerate(saved, start=1)}
    return tf.raw_ops.FusedBatchNormGradV3(
        y_backprop=gradient, x=x, scale=scale, epsilon=EPSILON, is_training=in_training, **reserves
    )[:3]
