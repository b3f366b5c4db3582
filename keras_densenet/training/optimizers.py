"""Muon for convolutions, weight decay exclusions, and the learning-rate schedule."""

import math
from typing import Any

import keras
from keras import ops

from keras_densenet.layers.common import register
from keras_densenet.utils.keras_internals import SelectiveMuon
from keras_densenet.utils.types import Tensor


@register
class ConvolutionMuon(SelectiveMuon):
    """Orthogonalises the updates of convolution kernels, which Keras's Muon hands to AdamW.

    Every other weight, and any whose path matches `exclude_layers`, gets AdamW.
    """

    def uses_muon(self, variable: keras.Variable) -> bool:
        return len(variable.shape) == 4 and not any(name in variable.path for name in self.exclude_layers)

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        # Keras's iteration, arranged for a tall matrix: it needs no transposed copy, and few passes over it.
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7)
        diagonal = self.muon_a * ops.eye(x.shape[-1], dtype=matrix.dtype)
        for _ in range(steps):
            gram = ops.matmul(ops.transpose(matrix), matrix)
            matrix = ops.matmul(matrix, diagonal + self.muon_b * gram + self.muon_c * ops.matmul(gram, gram))
        return ops.reshape(matrix, x.shape)

    def lr_adjust(self, x: Tensor) -> Tensor:
        return x * (self.rms_rate * math.sqrt(max(math.prod(x.shape[:-1]), x.shape[-1])))


def muon(learning_rate: Any, weight_decay: float | None) -> keras.Optimizer:
    """The optimizer of the VQA models."""
    # The first convolution sees three colours only, too few directions to orthogonalise.
    return ConvolutionMuon(
        learning_rate,
        momentum=0.9,
        weight_decay=weight_decay,
        adam_weight_decay=weight_decay,
        exclude_layers=["stem_conv1"],
    )


def decaying_kernels_only(optimizer: keras.Optimizer, model: keras.Model) -> keras.Optimizer:
    optimizer.exclude_from_weight_decay([weight for weight in model.trainable_weights if weight.ndim == 1])
    return optimizer


def warmup_cosine(
    peak: float, final: float, steps: int, warmup: float
) -> keras.optimizers.schedules.CosineDecay:
    """A linear warm-up to `peak` over the fraction `warmup` of the steps, then a cosine to `final`."""
    warmup_steps = int(warmup * steps)
    return keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup_steps, alpha=final / peak, warmup_target=peak, warmup_steps=warmup_steps
    )


def adam(learning_rate: Any, weight_decay: float | None) -> keras.Optimizer:
    """Adam with decoupled weight decay, in the backend's fastest form."""
    if keras.backend.backend() != "tensorflow":
        return keras.optimizers.Adam(learning_rate, weight_decay=weight_decay)
    from keras_densenet.kernels.tensorflow_adam import FusedAdam

    return FusedAdam(learning_rate, weight_decay=weight_decay, name="adam")
