"""Estimating batch normalisation's moving statistics anew, for the weights as they are now."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_densenet.layers.normalization import MOMENTUM
from keras_densenet.utils.types import Tensor


class StatisticsEstimator(keras.Model):
    """Runs a model in training mode without training it. It is a model, so that Keras compiles the call."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model, self.built = model, True

    def call(self, images: Tensor) -> Tensor:
        return self.model(images, training=True)

    def statistics(self) -> list[keras.Variable]:
        return [weight for weight in self.model.weights if weight.name in ("moving_mean", "moving_variance")]

    def estimate(self, batches: Sequence[np.ndarray]) -> None:
        """Replace the statistics with their average over some batches. No layer may be frozen."""
        for statistic in self.statistics():
            statistic.assign(np.zeros(statistic.shape, "float32"))
        for images in batches:
            self.predict_on_batch(images)
        for statistic in self.statistics():  # The moving average started from zero, so this unbiases it.
            statistic.assign(statistic.numpy() / (1 - MOMENTUM ** len(batches)))
