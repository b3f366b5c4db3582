"""The loss that fine-tuning lowers, and the validation score that picks its best epoch."""

from collections import Counter

import keras
import numpy as np
from keras import ops

from keras_densenet.classifier.metrics import predict, score
from keras_densenet.data.dataset import Listing
from keras_densenet.utils.types import Tensor


class Objective:
    def __init__(self, listing: Listing, class_weights: bool) -> None:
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

    def validate(self, model: keras.Model) -> dict[str, float]:
        """Keras's metrics have no mean recall, and their AUC counts a label without images as 0."""
        targets, predicted = predict(model, self._listing.splits["validation"])
        loss = float(ops.mean(self.loss(*map(ops.convert_to_tensor, (targets, predicted)))))
        scores = score(model, targets, predicted)
        # Where no label is both present and absent, an AUC is chance.
        return {"loss": loss, "mean_auc": 0.5} | {
            name: value for name, value in scores.items() if isinstance(value, float)
        }
