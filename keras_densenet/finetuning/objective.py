"""The loss that fine-tuning lowers, and the validation score that picks its best epoch."""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.backends import Tensor
from keras_densenet.finetuning.listing import Listing
from keras_densenet.finetuning.scoring import predict, score


class Objective(keras.callbacks.Callback):
    """As a callback, it adds the validation split's loss and scores to each epoch's logs.

    Keras's metrics have no mean recall, and their AUC counts a label without images as 0.
    """

    def __init__(self, listing: Listing, class_weights: bool) -> None:
        super().__init__()
        self._listing = listing
        train = listing.splits["train"]
        counts = Counter(label for example in train for label in example.labels)
        having = np.array([counts[name] for name in listing.classes], "float32")
        self._present = self._absent = np.ones_like(having)
        if class_weights and listing.multi_label:
            self._present, self._absent = (
                len(train) / (2 * np.maximum(each, 1)) for each in (having, len(train) - having)
            )
        elif class_weights:
            self._present = len(train) / (len(having) * having)

        self.accuracy = "label_accuracy" if listing.multi_label else "accuracy"
        self.monitor = "val_balanced_accuracy" if class_weights else "val_accuracy"
        if listing.multi_label:
            self.monitor = "val_mean_auc"

    def loss(self, targets: Tensor, predicted: Tensor) -> Tensor:
        if not self._listing.multi_label:
            return (
                ops.categorical_crossentropy(targets, predicted)
                * ops.matmul(targets, self._present[:, None])[:, 0]
            )
        weights = ops.where(targets > 0, self._present, self._absent)
        return ops.mean(weights * ops.binary_crossentropy(targets, predicted), axis=-1)

    def metric(self) -> keras.Metric:
        kind = (
            keras.metrics.BinaryAccuracy if self._listing.multi_label else keras.metrics.CategoricalAccuracy
        )
        return kind(name=self.accuracy)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        targets, predicted = predict(self.model, self._listing.splits["validation"])
        logs["val_loss"] = float(ops.mean(self.loss(*map(ops.convert_to_tensor, (targets, predicted)))))
        scores = score(self.model, targets, predicted)
        logs |= {f"val_{name}": value for name, value in scores.items() if isinstance(value, float)}
        logs.setdefault(self.monitor, 0.5)  # Where no label is both present and absent, an AUC is chance.
