"""The CPU engine on torch: an autograd function whose tensors share their memory with NumPy's arrays."""

from typing import Any

import numpy as np
import torch

from keras_densenet.errors import InputError
from keras_densenet.kernels import torch_buffer
from keras_densenet.kernels.cpu_adapter import EngineAdapter, EngineCall, in_keras_step
from keras_densenet.kernels.reference import HIGHER_DERIVATIVES, Tensors
from keras_densenet.kernels.steps import Steps, tensors_of
from keras_densenet.utils.types import Tensor


def _as_array(x: Tensor) -> np.ndarray:
    """C-contiguous, unless it is some channels of a block's buffer, which the engine reads where they are."""
    return (x if torch_buffer.holds(x) else x.contiguous()).numpy(force=True)


def _copy(source: Tensor, target: Tensor) -> None:
    """torch's own copy would leave its threads spinning on the cores that the engine needs."""
    from keras_densenet.kernels.cpu import operations

    operations.copy(_as_array(source), target.numpy())


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: EngineCall, room: int, *inputs: Tensor) -> Tensors:
        x, *tensors = inputs
        outputs = [torch.from_numpy(each) for each in call.forward(list(map(_as_array, inputs)))]
        y, statistics = outputs[-1], call.split(outputs)[0]
        if call.appends:
            y = torch_buffer.write(x, y, room, _copy)
            # Saved views of `y` itself would make a cycle that only a backward pass frees.
            inputs, outputs[-1] = (y.data[..., : x.shape[-1]], *tensors), y.data[..., x.shape[-1] :]
        context.call = call
        context.save_for_backward(*call.residuals(inputs, outputs))
        context.mark_non_differentiable(*statistics)
        context.set_materialize_grads(False)
        return y, *statistics

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensors:
        raise InputError(HIGHER_DERIVATIVES)

    @staticmethod
    def backward(context: Any, gradient: Tensor, *_: None) -> Tensors:
        if torch.is_grad_enabled():  # create_graph=True
            raise InputError(HIGHER_DERIVATIVES)
        if gradient is None:
            return (None,) * len(context.needs_input_grad)
        call, arrays = context.call, list(map(_as_array, (*context.saved_tensors, gradient)))
        results: list[Tensor] = []
        for each in call.backward_calls():
            unused = each.gradients_of == "input" and not context.needs_input_grad[2]
            results += [None] if unused else map(torch.from_numpy, each.backward(arrays))
        grad_x, *grad_weights = results
        return None, None, grad_x, *call.for_each_tensor(grad_weights)


class TorchAdapter(EngineAdapter):
    def can_run(self, x: Tensor, training: bool) -> bool:
        # With gradients on, inference outside Keras's steps stays plain torch, which has higher derivatives.
        first_order = training or not torch.is_grad_enabled() or in_keras_step()
        # A dispatch mode, such as `make_fx` or a FLOP counter, must see every operation.
        watched = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)()
        return x.is_cpu and first_order and not watched

    def call(self, x: Tensor, steps: Steps, room: int | None, last: bool) -> tuple[Tensor, Tensors]:
        x = torch_buffer.for_reading(x)
        call = EngineCall.of(steps, [x], room is not None)
        y, *statistics = _Layer.apply(call, room, x, *tensors_of(steps))
        return torch_buffer.guarded(y) if call.appends else y, statistics
