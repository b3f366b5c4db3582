"""A classifier's loss, with class weights and with uncertain labels masked."""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.classifier.metrics import Predictions
from keras_densenet.data.dataset import UNKNOWN, Dataset
from keras_densenet.utils.types import Tensor


class MaskedBinaryAccuracy(keras.metrics.BinaryAccuracy):
    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        known = ops.cast(y_true != UNKNOWN, "float32")
        return super().update_state(ops.expand_dims(y_true, -1), ops.expand_dims(y_pred, -1), known)


class Objective:
    """The loss and the training metric for a dataset. `score` names the score that picks the best epoch."""

    def __init__(self, dataset: Dataset, class_weights: bool) -> None:
        self._multi_label, train = dataset.multi_label, dataset.splits["train"]
        having, unsure = (
            np.array([counts[name] for name in dataset.classes], "float32")
            for counts in (
                Counter(label for example in train for label in getattr(example, kind))
                for kind in ("labels", "unknown")
            )
        )
        self._present = self._absent = np.ones_like(having)
        if class_weights and dataset.multi_label:
            known = len(train) - unsure
            self._present, self._absent = (
                known / (2 * np.maximum(each, 1)) for each in (having, known - having)
            )
        elif class_weights:
            self._present = len(train) / (len(having) * having)
        self.accuracy = "label_accuracy" if dataset.multi_label else "accuracy"
        self.score = (
            "mean_auc" if dataset.multi_label else "balanced_accuracy" if class_weights else "accuracy"
        )

    def loss(self, targets: Tensor, predicted: Tensor) -> Tensor:
        if not self._multi_label:
            weights = ops.matmul(targets, self._present[:, None])[:, 0]
            return ops.categorical_crossentropy(targets, predicted) * weights
        weights = ops.where(targets > 0, self._present, self._absent) * ops.cast(
            targets != UNKNOWN, "float32"
        )
        return ops.mean(weights * ops.binary_crossentropy(ops.relu(targets), predicted), axis=-1)

    def metric(self) -> keras.Metric:
        return (MaskedBinaryAccuracy if self._multi_label else keras.metrics.CategoricalAccuracy)(
            name=self.accuracy
        )

    def mean_loss(self, predictions: Predictions) -> float:
        losses = (self.loss(*map(ops.convert_to_tensor, block)) for block in predictions.row_blocks())
        return sum(float(ops.sum(each)) for each in losses) / len(predictions.examples)
