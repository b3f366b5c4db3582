"""The layers through which questions enter a model: words, FiLM, and a relation network's pairs."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.layers.common import register
from keras_densenet.utils.types import Shape, Tensor


@register
class WordEmbedding(keras.layers.Embedding):
    """Keras's `Embedding`, which also stores the word for each id. The word for 0, the padding, is empty."""

    def __init__(self, vocabulary: Sequence[str], output_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"input_dim": len(vocabulary), "output_dim": output_dim})
        self.vocabulary = tuple(vocabulary)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"vocabulary": list(self.vocabulary)}


def modulate(maps: Tensor, film: Tensor) -> Tensor:
    """FiLM: apply N scales and shifts (B or 1, N, 2C) to maps (B, H, W, C). Returns (B·N, H, W, C)."""
    scale, shift = (ops.expand_dims(half, (2, 3)) for half in ops.split(film, 2, axis=-1))
    return ops.reshape(ops.relu(ops.expand_dims(maps, 1) * scale + shift), (-1, *ops.shape(maps)[1:]))


@register
class SubjectFiLM(keras.Layer):
    """Copies each image's feature map once for each subject, with that subject's learned scale and shift."""

    def __init__(self, subjects: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.subjects = subjects

    def build(self, input_shape: Shape) -> None:
        self.table = self.add_weight(
            name="table",
            shape=(self.subjects, 2 * input_shape[-1]),
            initializer=keras.initializers.RandomNormal(stddev=1.0),
        )

    def call(self, maps: Tensor) -> Tensor:
        return modulate(maps, ops.expand_dims(self.table, 0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, *input_shape[1:])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"subjects": self.subjects}


@register
class SubjectPairs(keras.Layer):
    """Matches questions with unordered pairs of subjects. A question about one subject has the pair (a, a).

    A question starts with two one-hot fields of `subjects` entries, of which the second may be empty.
    The outputs are each pair's weights on the subjects, (B, P, subjects), and each question's pair,
    one-hot, (B, Q, P).

    Args:
        limit: keep only this many pairs an image, those asked about first. Its questions must name no more.
    """

    def __init__(self, subjects: int, limit: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.subjects, self.limit = subjects, limit
        pairs = list(combinations_with_replacement(range(subjects), 2))
        self._weights = np.eye(subjects)[pairs].mean(axis=1)

    def call(self, questions: Tensor) -> tuple[Tensor, Tensor]:
        named = ops.maximum(*ops.split(questions[:, :, : 2 * self.subjects], 2, axis=-1))
        members = self._weights > 0
        weights, signs, sizes = (
            ops.convert_to_tensor(each, self.compute_dtype)
            for each in (self._weights, np.where(members, 1.0, -1.0).T, members.sum(axis=1, dtype="float32"))
        )
        # This is 1 less the number of subjects on which the question and the pair differ.
        chosen = ops.relu(1 + ops.matmul(named, signs) - sizes)
        if self.limit is None:
            return ops.broadcast_to(weights, (ops.shape(questions)[0], *weights.shape)), chosen
        _, asked = ops.top_k(ops.cast(ops.max(chosen, axis=1), "float32"), self.limit)
        kept = ops.one_hot(asked, len(members), dtype=self.compute_dtype)
        return ops.matmul(kept, weights), ops.matmul(chosen, ops.swapaxes(kept, 1, 2))

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        (batch, questions, _), pairs = input_shape, self.limit or len(self._weights)
        return (batch, pairs, self.subjects), (batch, questions, pairs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"subjects": self.subjects, "limit": self.limit}


@register
class MixSubjects(keras.Layer):
    """Weighted means of the subjects' maps: from [(B·S, H, W, C), (B, P, S)] to (B·P, H, W, C)."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        maps, weights = inputs
        rows = ops.reshape(maps, (ops.shape(weights)[0], ops.shape(weights)[-1], -1))
        return ops.reshape(ops.matmul(weights, rows), (-1, *ops.shape(maps)[1:]))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]


@register
class QuestionFiLM(keras.Layer):
    """Copies each image's map once a question. Its inputs are the maps and (B, Q, 2C) parameters."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return modulate(*inputs)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (None, *input_shape[0][1:])


@register
class FeaturesPerQuestion(keras.Layer):
    """Gives each question its features: from [(N, F), (B, Q, question_size)] to (B, Q, F).

    N is B, B × subjects or B × Q, as `conditioning` says. Without `subjects`, every entry names one.
    """

    def __init__(self, conditioning: str, subjects: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conditioning = conditioning
        self.subjects = subjects

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        features, questions = inputs
        batch, count, _ = ops.shape(questions)
        width = features.shape[-1]
        if self.conditioning == "head":
            return ops.broadcast_to(features[:, None], (batch, count, width))
        if self.conditioning == "subject":
            chosen = questions[:, :, : self.subjects]
            return ops.matmul(chosen, ops.reshape(features, (batch, chosen.shape[-1], width)))
        return ops.reshape(features, (batch, count, width))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        features, questions = input_shape
        return (*questions[:2], features[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"conditioning": self.conditioning, "subjects": self.subjects}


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
    """Sums over the pairs: from (B, Q, N², U) to (B, Q, U).

    Args:
        fade_steps: over so many training steps, the result fades from the maximum to the sum. In a sum, the
            one pair that matters is lost among hundreds, and the network may never learn to find it.
    """

    def __init__(self, fade_steps: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fade_steps = fade_steps

    def build(self, input_shape: Shape) -> None:
        if self.fade_steps:
            options = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
            self.step = self.add_weight(name="step", shape=(), initializer="zeros", **options)

    def call(self, relations: Tensor, training: bool = False) -> Tensor:
        total = ops.sum(relations, axis=2)
        if not (self.fade_steps and training):
            return total
        # Cubed, since the maximum is far larger than the mean.
        share = ops.cast(ops.clip(2 - 2 * self.step / self.fade_steps, 0, 1) ** 3, total.dtype)
        self.step.assign(ops.minimum(self.step + 1, self.fade_steps))

        def blend() -> Tensor:
            return share * relations.shape[2] * ops.max(relations, axis=2) + (1 - share) * total

        return ops.cond(share > 0, blend, lambda: total)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fade_steps": self.fade_steps}
