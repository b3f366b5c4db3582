"""One model's batches and validation, with the images and features that are worth computing only once."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.classifier.loss import Objective
from keras_densenet.classifier.metrics import Predictions, score
from keras_densenet.classifier.prediction import MAX_BATCH_IMAGES, predict_files, readable_rows
from keras_densenet.classifier.settings import Finetuning
from keras_densenet.data.augmentation import augmented
from keras_densenet.data.dataset import Dataset, Example, targets_of
from keras_densenet.data.loader import CACHE_FRACTION, WHOLE, ImageCache, Shard, shuffled_batches
from keras_densenet.data.resizing import read_pixels
from keras_densenet.models.spec import spec_of
from keras_densenet.training.batch_statistics import StatisticsEstimator
from keras_densenet.training.devices import for_backend
from keras_densenet.training.task import Phase
from keras_densenet.utils.memory import available_memory

# With fewer steps an epoch, the moving statistics lag behind the weights: 0.9 ** 40 is 1.5%.
STEPS_FOR_STATISTICS = 40
STATISTICS_BATCHES = 4


class ClassifierTrainer:
    def __init__(
        self, model: keras.Model, dataset: Dataset, settings: Finetuning, objective: Objective
    ) -> None:
        self.model, self._dataset, self._settings, self._objective = model, dataset, settings, objective
        self.spec = spec_of(model)
        self._images, self._train = ImageCache(self.spec.image), dataset.splits["train"]
        self._places = {name: place for place, name in enumerate(dataset.classes)}
        pooled = model.get_layer("pool").output
        # `compile` discards a model's compiled functions. These two keep theirs from phase to phase.
        self._trunk, self._estimator = keras.Model(model.input, pooled), StatisticsEstimator(model)
        self._head_layers = model.layers[model.layers.index(model.get_layer("pool")) + 1 :]

    def _batches(self, first_epoch: int, shard: Shard, augment: bool = True) -> Iterator[Any]:
        def load(index: int, random: np.random.Generator) -> np.ndarray:
            if not (augment and self._settings.augment):
                return self._images.unaugmented(self._train[index].path)
            image = self._images.for_training(self._train[index].path)
            return augmented(image, self.spec.image, self._settings.flip, random)

        return self._shuffled(load, first_epoch, shard)

    def for_fit(self, first_epoch: int, shard: Shard, augment: bool = True) -> Any:
        return for_backend(partial(self._batches, first_epoch, shard, augment))

    def _shuffled(self, load: Callable[..., np.ndarray], first_epoch: int, shard: Shard) -> Iterator[Any]:
        def targets(indices: Sequence[int]) -> np.ndarray:
            return targets_of([self._train[index] for index in indices], self._places)

        sizes = len(self._train), self._settings.batch_size
        return shuffled_batches(load, targets, *sizes, self._settings.seed, first_epoch, shard)

    def head_phase(self, epochs: int, learning_rate: float, shard: Shard) -> Phase:
        """The frozen trunk runs once, if its features fit in memory. So this phase has no augmentation."""
        phase = Phase("head", range(epochs), learning_rate, frozen=self._trunk.layers)
        needed = (
            4 * self._trunk.output.shape[-1] * (len(self._train) + len(self._dataset.splits["validation"]))
        )
        if shard.multiple > 1 or needed > CACHE_FRACTION * available_memory():
            return phase._replace(
                batches=partial(self.for_fit, augment=False), validate=lambda _: self._scores()
            )
        train = cache(lambda: list(self._features(self._train, self._images.unaugmented)))
        validation = cache(
            lambda: list(self._features(self._dataset.splits["validation"], self._images.for_evaluation))
        )

        def batches(first_epoch: int, shard: Shard) -> Iterator[Any]:
            features = train()
            return for_backend(partial(self._shuffled, lambda index, _: features[index], first_epoch, shard))

        head = keras.Sequential([keras.Input(self._trunk.output.shape[1:]), *self._head_layers])
        return phase._replace(stand_in=head, batches=batches, validate=lambda _: self._scores(validation()))

    def _features(self, examples: Sequence[Example], read: Callable[..., np.ndarray]) -> Iterator[np.ndarray]:
        paths, most = [example.path for example in examples], max(map(len, self._dataset.splits.values()))
        return readable_rows(predict_files(self._trunk.predict_on_batch, self.spec.image, paths, read, most))

    def predict(self, split: str, features: Iterable[np.ndarray] | None = None) -> Predictions:
        examples = self._dataset.splits[split]
        read = (
            self._images.for_evaluation
            if split == "validation"
            else partial(read_pixels, spec=self.spec.image)
        )
        vectors = iter(features or self._features(examples, read))

        def rows() -> Iterator[np.ndarray]:
            while chunk := list(itertools.islice(vectors, MAX_BATCH_IMAGES)):
                yield from ops.convert_to_numpy(self._head_layers[-1](np.stack(chunk, dtype="float32")))

        return Predictions(self.spec, examples, rows())

    def _scores(self, features: Iterable[np.ndarray] | None = None) -> dict[str, float]:
        predictions = self.predict("validation", features)
        scores = {name: value for name, value in score(predictions).items() if isinstance(value, float)}
        # Where no label is both present and absent, an AUC is chance.
        return {"loss": self._objective.mean_loss(predictions), "mean_auc": 0.5} | scores

    def validate(self) -> dict[str, float]:
        """After a short epoch, the statistics are first estimated anew.

        Pretrained ones come from far more images, so they stay unless the new ones validate better.
        """
        if len(self._train) >= STEPS_FOR_STATISTICS * self._settings.batch_size:
            return self._scores()
        before = self._scores() if self._settings.weights else None
        moving = [statistic.numpy() for statistic in self._estimator.statistics()]
        self._estimator.estimate(
            [images for images, _ in itertools.islice(self._batches(0, WHOLE), STATISTICS_BATCHES)]
        )
        after = self._scores()
        if before is None or after["loss"] < before["loss"]:
            return after
        for statistic, value in zip(self._estimator.statistics(), moving, strict=True):
            statistic.assign(value)
        return before
