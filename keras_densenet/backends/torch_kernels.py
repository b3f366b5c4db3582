"""torch: ATen's fused kernels, on channels-last memory throughout and in place where that is safe."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from keras_densenet.backends.portable import EPSILON, Rate, Tensor, Tensors
from keras_densenet.backends.recomputing import Backward, Forward, RecomputingKernels, images_per_slice

aten = torch.ops.aten


def _first(x: Tensor) -> Tensor:
    """The same memory, with the axes in torch's order."""
    return x.contiguous().permute(0, 3, 1, 2)


def _last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def _padding(kernel: Tensor, rate: Rate) -> Rate:
    return kernel.shape[0] // 2 * rate[0], kernel.shape[1] // 2 * rate[1]


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, forward: Forward, backward: Backward, constants: Tensors, *inputs: Tensor
    ) -> Tensors:
        outputs, kept = forward(*inputs)
        context.backward_rule = backward
        context.save_for_backward(*kept, *constants)
        context.mark_non_differentiable(*outputs[1:])
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor, *_: Tensor) -> Tensors:
        return None, None, None, *context.backward_rule(gradient.contiguous(), *context.saved_tensors)


class TorchKernels(RecomputingKernels):
    def with_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        return _WithGradient.apply(forward, backward, [tensor.detach() for tensor in constants], *inputs)

    def in_slices(self, function: Callable[..., Tensors], maps: Tensors, channels: int) -> Tensors:
        batch, size = len(maps[0]), images_per_slice(maps[0], channels)
        if size == batch or not maps[0].is_cpu:
            return function(*maps)
        for start in range(0, batch, size):
            result, *sums = function(*(x[start : start + size] for x in maps))
            if start == 0:
                whole, totals = result.new_empty((batch, *result.shape[1:])), [0.0] * len(sums)
            whole[start : start + size] = result
            totals = [total + each.float() for total, each in zip(totals, sums, strict=True)]
        return whole, *totals

    def concatenate(self, parts: Tensors) -> Tensor:
        return torch.cat(parts, -1)

    def normalize(
        self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor = None, shift: Tensor = None
    ) -> Tensor:
        return _last(torch.batch_norm(_first(x), scale, shift, mean, variance, False, 0.0, EPSILON, True))

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        if x.dtype == scale.dtype:
            return torch.addcmul(shift, x, scale)
        return self.normalize(x, *_identity_statistics(scale), scale, shift)

    def scale_shift_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor) -> Tensors:
        to_x, to_scale, to_shift = aten.native_batch_norm_backward(
            _first(gradient),
            _first(x),
            scale,
            *_identity_statistics(scale),
            None,
            None,
            False,
            EPSILON,
            [True] * 3,
        )
        return _last(to_x), to_scale, to_shift

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # With float32 running statistics to update, those of a bfloat16 map come in float32 too.
        unused = torch.zeros(2, x.shape[-1], device=x.device)
        return torch.batch_norm_update_stats(_first(x), *unused, 0.0)

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        mean, variance = saved
        scale, gain = torch.ones_like(mean) if scale is None else scale, (variance + EPSILON).rsqrt()
        to_x, to_scale, to_shift = aten.native_batch_norm_backward(
            _first(gradient), _first(x), scale, None, None, mean, gain, True, EPSILON, [True] * 3
        )
        return _last(to_x), to_scale, to_shift

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def relu_gradient(self, gradient: Tensor, active: Tensor) -> Tensor:
        return aten.threshold_backward(gradient, active, 0, grad_input=gradient)

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        return _last(
            torch.conv2d(_first(x), kernel.permute(3, 2, 0, 1), None, 1, _padding(kernel, rate), rate)
        )

    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors:
        geometry = ([1, 1], _padding(kernel, rate), rate, False, [0, 0], 1)
        to_x, to_kernel, _ = aten.convolution_backward(
            _first(gradient), _first(x), kernel.permute(3, 2, 0, 1), None, *geometry, [True, True, False]
        )
        return _last(to_x), to_kernel.permute(2, 3, 1, 0)

    def halve(self, x: Tensor) -> Tensor:
        return _last(functional.avg_pool2d(_first(x), 2))

    def halve_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        return (_last(aten.avg_pool2d_backward(_first(gradient), _first(x), 2, 2, 0, False, True, None)),)

    def max_pool(self, x: Tensor) -> Tensor:
        return _last(functional.max_pool2d(_first(x), 3, 2, 1))

    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        _, winners = functional.max_pool2d(_first(x), 3, 2, 1, return_indices=True)
        return (
            _last(
                aten.max_pool2d_with_indices_backward(_first(gradient), _first(x), 3, 2, 1, 1, False, winners)
            ),
        )


def _identity_statistics(scale: Tensor) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(scale), torch.full_like(scale, 1 - EPSILON)
