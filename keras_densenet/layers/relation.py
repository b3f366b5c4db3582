"""The layers of a relation network that form pairs of objects and sum over them."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_densenet.layers.common import register
from keras_densenet.utils.types import Shape, Tensor


@register
class SumPairs(keras.Layer):
    """Adds two object terms (B, N, U) and a question term (B, Q, U) for every pair: (B, Q, N², U)."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        first, second, asked = inputs
        objects, units = first.shape[1:]
        pairs = ops.reshape(
            ops.expand_dims(first, 2) + ops.expand_dims(second, 1), (-1, 1, objects**2, units)
        )
        return pairs + ops.expand_dims(asked, 2)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        (batch, objects, units), _, (_, questions, _) = input_shape
        return batch, questions, objects**2, units


@register
class TotalOverPairs(keras.Layer):
    """Sums over the pairs: from (B, Q, N², U) to (B, Q, U)."""

    def call(self, relations: Tensor) -> Tensor:
        return ops.sum(relations, axis=2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], input_shape[3])
