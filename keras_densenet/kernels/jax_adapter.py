"""The CPU engine on JAX: a callback that writes into XLA's buffers, inside a custom gradient."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from keras_densenet.errors import InputError
from keras_densenet.kernels.cpu import memory
from keras_densenet.kernels.cpu_adapter import (
    WEIGHT_FIELDS,
    EngineAdapter,
    EngineCall,
    callers,
    in_keras_step,
)
from keras_densenet.kernels.recompute import CONCATENATIONS
from keras_densenet.kernels.reference import HIGHER_DERIVATIVES, Kernels, Tensors
from keras_densenet.kernels.steps import Steps, tensors_of
from keras_densenet.utils.types import Tensor


def is_exporting() -> bool:
    """Whether jax2tf or `jax.export` is tracing. What they make cannot hold a call to Python."""
    tensorflow = sys.modules.get("tensorflow")
    modules = (frame.f_globals.get("__name__", "") for frame in callers())
    return bool(tensorflow and tensorflow.inside_function()) or any(
        name.startswith("jax.") and ".export" in name for name in modules
    )


@dataclass(frozen=True)
class _Callback:
    """Equal callbacks share a compiled program. JAX refers to them weakly, which a tuple does not allow."""

    call: EngineCall
    backward: bool

    def __call__(self, context: Any, outputs: Tensors, *inputs: Tensor) -> None:
        arrays = [np.asarray(each) for each in outputs]
        for array in arrays:  # XLA allocates its temporaries anew for each step.
            memory.advise_huge_pages(array)
        (self.call.backward if self.backward else self.call.forward)(
            [np.asarray(each) for each in inputs], arrays
        )

    def on(self, inputs: Tensors) -> Tensors:
        shapes = (self.call.backward_shapes if self.backward else self.call.forward_shapes)(inputs)
        results = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        return buffer_callback(self, results, vmap_method="sequential")(*inputs)


def _differentiated_as(
    reference: Callable[..., Tensors], function: Callable[..., Tensors]
) -> Callable[..., Tensors]:
    """`function`, with the derivatives of `reference`, which computes its last few results."""

    def rule(primals: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
        results, found = wrapped(*primals), jax.jvp(reference, primals, tangents)[1]
        return results, [*map(jnp.zeros_like, results[: -len(found)]), *found]

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule)
    return wrapped


class JaxAdapter(EngineAdapter):
    def can_run(self, x: Tensor, training: bool) -> bool:
        one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
        # Outside Keras's steps, inference stays plain JAX, which every transformation can follow.
        return one_cpu and (training or in_keras_step()) and not is_exporting()

    def call(self, x: Tensor, steps: Steps, room: int | None, last: bool) -> tuple[Tensor, Tensors]:
        parts = CONCATENATIONS.take(x) or (x,)
        call = EngineCall.of(steps, parts, room is not None)

        def joined(parts: Tensors, new: Tensor) -> Tensor:
            # XLA drops this concatenation unless something but the engine reads it.
            return jnp.concatenate([*parts, new], axis=-1) if call.appends else new

        # A callback has no derivative, so a second derivative differentiates these two instead.
        def reference_forward(inputs: Tensors) -> Tensors:
            if any(step.dropout for step in call.steps):
                raise InputError(HIGHER_DERIVATIVES)
            parts, steps, _ = call.unpack(inputs)
            return [Kernels().run(jnp.concatenate(parts, axis=-1), steps, training=True).y]

        def reference_backward(inputs: Tensors, outputs: Tensors, gradient: Tensor) -> Tensors:
            def layer(inputs: Tensors) -> Tensor:
                return joined(call.unpack(inputs)[0], *reference_forward(inputs))

            grad_parts, grad_steps, _ = call.unpack(*jax.vjp(layer, inputs)[1](gradient))
            return [jnp.concatenate(grad_parts, axis=-1), *tensors_of(grad_steps, WEIGHT_FIELDS)]

        def backward(inputs: Tensors, outputs: Tensors, gradient: Tensor) -> Tensors:
            saved = [*call.residuals(inputs, outputs), gradient]
            return [result for each in call.backward_calls() for result in _Callback(each, True).on(saved)]

        def forward_rule(x: Tensor, inputs: Tensors) -> tuple[Tensors, Tensors]:
            outputs = _differentiated_as(reference_forward, _Callback(call, False).on)(inputs)
            results = joined(call.unpack(inputs)[0], outputs[-1]), outputs[-1], call.split(outputs)[0]
            return results, (inputs, outputs)

        def backward_rule(residuals: Tensors, gradients: Tensors) -> Tensors:
            # The parts' gradient goes to their concatenation, `x`, in one piece.
            grad_x, *grad_weights = _differentiated_as(reference_backward, backward)(*residuals, gradients[0])
            return grad_x, [None] * call.part_count + call.for_each_tensor(grad_weights)

        layer = jax.custom_vjp(lambda x, inputs: forward_rule(x, inputs)[0])
        layer.defvjp(forward_rule, backward_rule)
        y, new, statistics = layer(x, [*parts, *tensors_of(steps)])
        if call.appends:
            CONCATENATIONS.leave(y, (*parts, new))
        elif not last:
            CONCATENATIONS.leave(x, parts)
        return y, statistics
