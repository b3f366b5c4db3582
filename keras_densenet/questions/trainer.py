"""One model's batches and predictions, from images that are decoded once."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np

from keras_densenet.classifier.prediction import predict_files, readable_rows
from keras_densenet.data.array_file import ArrayFile
from keras_densenet.data.loader import Shard
from keras_densenet.data.resizing import read_pixels
from keras_densenet.models.spec import spec_of
from keras_densenet.models.text_vqa import TRUNK, packed
from keras_densenet.questions.batches import Visits, as_inputs, training_groups
from keras_densenet.questions.dataset import Questions
from keras_densenet.questions.scoring import Answers, label_indices, predict
from keras_densenet.questions.settings import QuestionTraining
from keras_densenet.questions.words import token_ids
from keras_densenet.training.devices import for_backend
from keras_densenet.utils.prefetch import prefetch_map


class QuestionTrainer:
    """A frozen trunk runs once an image in all, unless several devices train: those need the whole model."""

    def __init__(self, model: keras.Model, data: Questions, settings: QuestionTraining, shard: Shard) -> None:
        self.model, self._data, self._settings, self.spec = model, data, settings, spec_of(model)
        self._from_features = bool(settings.weights) and shard.multiple == 1
        # `compile` discards a model's compiled functions, so predictions have a model of their own.
        self.stand_in, self._predictor = (packed(model, self._from_features) for _ in range(2))

    @cached_property
    def _tokens(self) -> np.ndarray:
        return token_ids(self._data.texts, self.spec.vocabulary)

    @cached_property
    def _images(self) -> ArrayFile:
        paths, read = self._data.paths, partial(read_pixels, spec=self.spec.image)
        if not self._from_features:
            return ArrayFile(prefetch_map(read, paths, ahead=64), len(paths), self.spec.image.shape, "uint8")
        trunk = self.model.get_layer(TRUNK)
        features = readable_rows(predict_files(trunk.predict_on_batch, self.spec.image, paths, read))
        return ArrayFile(features, len(paths), trunk.output.shape[1:], "float16")

    def for_fit(self, first_epoch: int, shard: Shard) -> Any:
        rows, settings, load = self._data.split("train"), self._settings, self._images.read
        visits, labels = (
            Visits.of(rows["image"], settings.questions_per_image),
            label_indices(self._data, self.spec),
        )

        def batches() -> Iterator[Any]:
            plan = training_groups(
                rows["image"], visits, settings.batch_size, settings.seed, first_epoch, shard
            )
            for groups in plan:
                inputs = as_inputs(groups, load, lambda chosen: self._tokens[rows["text"][chosen]])
                yield inputs, np.stack([labels[rows["answer"][group.rows]] for group in groups])

        return for_backend(batches)

    def predict(self, split: str) -> Answers:
        rows = self._data.split(split)
        return predict(self._predictor, self.spec, self._data, rows, self._tokens, self._images.read)
