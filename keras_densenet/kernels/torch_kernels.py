"""The torch kernels: ATen's fused operations, in channels-last memory and in place where that is safe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from keras.random import SeedGenerator
from torch.nn import functional

from keras_densenet.errors import InputError
from keras_densenet.kernels import torch_buffer
from keras_densenet.kernels.recompute import CONCATENATIONS, Backward, CheckpointedKernels, Forward
from keras_densenet.kernels.reference import HIGHER_DERIVATIVES, Outputs, Rate, Tensors
from keras_densenet.kernels.steps import EPSILON, Steps
from keras_densenet.utils.types import Tensor

aten = torch.ops.aten


def _to_nchw(x: Tensor) -> Tensor:
    """The same memory, with the axes in torch's order."""
    return x.contiguous().permute(0, 3, 1, 2)


def _to_nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def _padding(kernel: Tensor, rate: Rate) -> Rate:
    return kernel.shape[0] // 2 * rate[0], kernel.shape[1] // 2 * rate[1]


def _is_traced() -> bool:
    """Whether torch.compile, an exporter or a transform of torch.func is at work."""
    transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or transformed()


class _CustomGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, forward: Forward, backward: Backward, constants: Tensors, *inputs: Tensor
    ) -> Tensors:
        outputs, residuals = forward(*inputs)
        context.backward_rule = backward
        context.save_for_backward(*residuals, *constants)
        context.maps = sum(output.ndim == 4 for output in outputs)
        context.mark_non_differentiable(*outputs[context.maps :])
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensors:
        raise InputError(HIGHER_DERIVATIVES)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensors:
        if torch.is_grad_enabled():  # create_graph=True
            raise InputError(HIGHER_DERIVATIVES)
        if gradients[0] is None:  # Only what was passed on has been used.
            return None, None, None, gradients[1], *[None] * (len(context.needs_input_grad) - 4)
        return None, None, None, *context.backward_rule(*gradients[: context.maps], *context.saved_tensors)


class TorchKernels(CheckpointedKernels):
    def can_run(self, x: Tensor) -> bool:
        # Tracers cannot follow shared storage, autocast mixes types, and MPS lacks some of these operations.
        return (
            not _is_traced()
            and x.device.type in ("cpu", "cuda")
            and not torch.is_autocast_enabled(x.device.type)
        )

    def custom_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        return _CustomGradient.apply(forward, backward, [tensor.detach() for tensor in constants], *inputs)

    def gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(function(x), x)[0]

    @contextmanager
    def exact_float32(self) -> Iterator[None]:
        libraries = torch.backends.cudnn, torch.backends.cuda.matmul
        before = [library.allow_tf32 for library in libraries]
        try:
            for library in libraries:
                library.allow_tf32 = False
            yield
        finally:
            for library, allowed in zip(libraries, before, strict=True):
                library.allow_tf32 = allowed

    def report_if(self, condition: Tensor, message: str, x: Tensor, fatal: bool) -> Tensor:
        return x if x.is_meta or _is_traced() else super().report_if(condition, message, x, fatal)

    def run(self, x: Tensor, steps: Steps, training: bool, last: bool = True) -> Outputs:
        return super().run(torch_buffer.for_reading(x), steps, training, last)

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        CONCATENATIONS.take(x)  # A view costs nothing to keep, so each layer keeps its own input.
        return torch_buffer.append(x, new, room)

    def normalize(
        self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor = None, shift: Tensor = None
    ) -> Tensor:
        if torch.is_grad_enabled():  # They are saved, and a later training call updates them in place.
            mean, variance = mean.clone(), variance.clone()
        return _to_nhwc(
            torch.batch_norm(_to_nchw(x), scale, shift, mean, variance, False, 0.0, EPSILON, True)
        )

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return torch.addcmul(shift.to(x.dtype), x, scale.to(x.dtype))

    def scale_shift_gradients(
        self, gradient: Tensor, x: Tensor, scale: Tensor, downstream: Tensor
    ) -> Tensors:
        grad_scale, grad_shift = (each.flatten(0, 2).sum(0) for each in (gradient * x, gradient))
        if downstream is None:
            return gradient.mul_(scale.to(x.dtype)), grad_scale, grad_shift
        return torch.addcmul(downstream, gradient, scale.to(x.dtype), out=gradient), grad_scale, grad_shift

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # With float32 running statistics to update, those of a bfloat16 map come in float32 too.
        unused = torch.zeros(2, x.shape[-1], device=x.device)
        return torch.batch_norm_update_stats(_to_nchw(x), *unused, 0.0)

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        mean, variance = saved
        scale, gain = torch.ones_like(mean) if scale is None else scale, (variance + EPSILON).rsqrt()
        grad_x, grad_scale, grad_shift = aten.native_batch_norm_backward(
            _to_nchw(gradient), _to_nchw(x), scale, None, None, mean, gain, True, EPSILON, [True] * 3
        )
        return _to_nhwc(grad_x), grad_scale, grad_shift

    def random_int16(self, like: Tensor, seeds: SeedGenerator) -> Tensor:
        # From torch's own generator, as Keras's dropout is on this backend.
        *size, channels = like.shape
        bits = like.new_empty((*size, (channels + 3) // 4), dtype=torch.int64)
        return bits.random_(torch.iinfo(torch.int64).min, None).view(torch.int16)

    def mask(self, x: Tensor, keep_mask: Tensor, gain: float) -> Tensor:
        return keep_mask.view(torch.uint8).to(x.dtype).mul_(gain).mul_(x)  # From bool, the cast is slow.

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def relu_gradient(self, gradient: Tensor, active: Tensor) -> Tensor:
        return aten.threshold_backward(gradient, active, 0, grad_input=gradient)

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        return _to_nhwc(
            torch.conv2d(_to_nchw(x), kernel.permute(3, 2, 0, 1), None, 1, _padding(kernel, rate), rate)
        )

    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors:
        geometry = ([1, 1], _padding(kernel, rate), rate, False, [0, 0], 1)
        grad_x, grad_kernel, _ = aten.convolution_backward(
            _to_nchw(gradient), _to_nchw(x), kernel.permute(3, 2, 0, 1), None, *geometry, [True, True, False]
        )
        return _to_nhwc(grad_x), grad_kernel.permute(2, 3, 1, 0)

    def average_pool(self, x: Tensor) -> Tensor:
        return _to_nhwc(functional.avg_pool2d(_to_nchw(x), 2))

    def average_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        return (
            _to_nhwc(aten.avg_pool2d_backward(_to_nchw(gradient), _to_nchw(x), 2, 2, 0, False, True, None)),
        )

    def max_pool(self, x: Tensor) -> Tensor:
        return _to_nhwc(functional.max_pool2d(_to_nchw(x), 3, 2, 1))

    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        _, winners = functional.max_pool2d(_to_nchw(x), 3, 2, 1, return_indices=True)
        return (
            _to_nhwc(
                aten.max_pool2d_with_indices_backward(
                    _to_nchw(gradient), _to_nchw(x), 3, 2, 1, 1, False, winners
                )
            ),
        )
