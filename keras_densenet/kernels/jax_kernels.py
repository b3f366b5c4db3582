"""The JAX kernels. XLA fuses the reference's pieces itself, but on a CPU it convolves slowly."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import Any

import jax
import jax.extend
import numpy as np
from jax import numpy as jnp
from keras.random import SeedGenerator

from keras_densenet.kernels import im2col
from keras_densenet.kernels.recompute import Backward, CheckpointedKernels, Forward
from keras_densenet.kernels.reference import Kernels, Rate, Tensors
from keras_densenet.utils.types import Tensor


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


class JaxKernels(CheckpointedKernels):
    def can_run(self, x: Tensor) -> bool:
        return jax.default_backend() in ("cpu", "gpu")

    def custom_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        @jax.custom_vjp
        def function(inputs: Tensors, constants: Tensors) -> Tensors:
            return tuple(forward(*inputs)[0])

        def forward_rule(inputs: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
            outputs, residuals = forward(*inputs)
            return tuple(outputs), (*residuals, *constants)

        def backward_rule(residuals: Tensors, gradients: Tensors) -> tuple[Tensors, None]:
            grad_maps = [gradient for gradient in gradients if gradient.ndim == 4]
            return _after_gradient(backward, *grad_maps, *residuals), None

        function.defvjp(forward_rule, backward_rule)
        # The constants get no gradient here, but a higher derivative follows them through `backward`.
        return function(tuple(inputs), tuple(constants))

    def gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return jax.grad(function)(x)

    def exact_float32(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def report_if(self, condition: Tensor, message: str, x: Tensor, fatal: bool) -> Tensor:
        if not isinstance(condition, jax.core.Tracer):
            return super().report_if(condition, message, x, fatal)
        tensorflow = sys.modules.get("tensorflow")
        if not isinstance(x.shape[0], int) or (tensorflow and tensorflow.inside_function()):
            return x  # An export, which cannot hold a call to Python.

        def on_host(true: Tensor) -> np.ndarray:
            return Kernels.report_if(self, true, message, np.zeros((), x.dtype), fatal)

        zero = jnp.zeros((), x.dtype)
        call = partial(jax.pure_callback, on_host, zero, condition, vmap_method="sequential")
        return x + jax.lax.cond(condition, call, lambda: zero)

    def random_int16(self, like: Tensor, seeds: SeedGenerator) -> Tensor:
        *size, channels = like.shape
        return jax.random.bits(seeds.next(), (*size, (channels + 1) // 2), "uint32").view("int16")

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        if not _on_cpu() or not all(isinstance(side, int) for side in x.shape[1:3]):
            return super().convolve(x, kernel, rate)
        # One product gives every kernel element's contribution, which is then shifted into place (col2im).
        products = im2col.rows(x) @ kernel.transpose(2, 0, 1, 3).reshape(kernel.shape[2], -1)
        offsets, zero = im2col.offsets(kernel, rate), jnp.zeros((), x.dtype)
        by_offset = jnp.split(products.reshape(*x.shape[:-1], products.shape[-1]), len(offsets), axis=-1)
        moved = (
            jax.lax.pad(product, zero, ((0, 0, 0), (-down, down, 0), (-right, right, 0), (0, 0, 0)))
            for product, (down, right) in zip(by_offset, offsets, strict=True)
        )
        return reduce(jnp.add, moved)

    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors:
        if _on_cpu():
            return im2col.convolve_gradients(gradient, x, kernel, rate)
        return jax.vjp(partial(self.convolve, rate=rate), x, kernel)[1](gradient)

    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        return jax.vjp(self.max_pool, x)[1](gradient)

    def average_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        spread = (gradient / 4).repeat(2, axis=1).repeat(2, axis=2)
        return (jnp.pad(spread, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0))),)


def _after_gradient(backward: Backward, gradient: Tensor, *residuals: Tensor) -> Tensors:
    """Run `backward` only once `gradient` is there. XLA would recompute early, or reuse the forward pass."""
    if not _on_cpu():
        return tuple(backward(*jax.lax.optimization_barrier((gradient, *residuals))))
    # On a CPU, barriers are dropped before scheduling. A branch on the gradient is not.
    traced, shapes = jax.make_jaxpr(backward, return_shape=True)(gradient, *residuals)
    return jax.lax.cond(
        jnp.isnan(gradient[0, 0, 0, 0]),
        lambda *_: tuple(jnp.full(result.shape, jnp.nan, result.dtype) for result in shapes),
        lambda *tensors: tuple(jax.extend.core.jaxpr_as_fun(traced)(*tensors)),
        gradient,
        *residuals,
    )
