"""The task of training the dilated DenseNet on a user's own images and questions."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_densenet.classifier.settings import MIN_IMAGE_SIZE
from keras_densenet.data.loader import WHOLE, Shard
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.data.tables.options import Columns
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE
from keras_densenet.models.text_vqa import text_vqa
from keras_densenet.questions.batches import Visits
from keras_densenet.questions.report import write_report
from keras_densenet.questions.run_data import RunData
from keras_densenet.questions.scoring import score
from keras_densenet.questions.settings import QuestionTraining
from keras_densenet.questions.trainer import QuestionTrainer
from keras_densenet.training import Phase, Task, run
from keras_densenet.training.devices import ONE_DEVICE, Devices
from keras_densenet.training.folders import IMAGE_LIST
from keras_densenet.training.optimizers import decaying_kernels_only, muon, warmup_cosine
from keras_densenet.utils.files import write_json
from keras_densenet.utils.types import PathLike

LARGEST_DEFAULT_SIDE = 128
WARMUP_FRACTION = 0.05
WEIGHT_DECAY = 0.05
USUAL_EPOCHS, MOST_EPOCHS = 8, 40
# The default number of epochs keeps a run between these, as far as whole epochs up to the most allow.
FEWEST_STEPS, MOST_QUESTIONS = 500, 1_400_000


class QuestionsTask(Task):
    """The dilated DenseNet on a table of questions. `train_on_questions` documents the arguments."""

    kind = "questions"
    score = "accuracy"
    curves = ("accuracy",)
    data_settings = ("seed", "validation_share")
    settings: QuestionTraining

    def __init__(self, data: PathLike, settings: QuestionTraining, columns: Columns | None = None) -> None:
        self._given = self.settings = settings
        self._data = RunData.read(data, settings, columns)
        self._train_images = self._data.questions.split("train")["image"].copy()
        self._trainer: QuestionTrainer | None = None
        usual = min(USUAL_EPOCHS, max(1, round(MOST_QUESTIONS / len(self._train_images))))
        epochs = min(MOST_EPOCHS, max(usual, math.ceil(FEWEST_STEPS / self.steps_per_epoch)))
        self.settings = replace(
            settings, epochs=settings.epochs or epochs, image_size=settings.image_size or self._default_size()
        )

    def _default_size(self) -> tuple[int, int]:
        size = np.array(self._data.usual_size())
        longer = DEFAULT_IMAGE_SIZE if self.settings.weights else min(size.max(), LARGEST_DEFAULT_SIDE)
        height, width = np.maximum(np.round(size * longer / size.max()), MIN_IMAGE_SIZE)
        return int(height), int(width)

    @property
    def training_examples(self) -> int:
        return len(Visits.of(self._train_images, self.settings.questions_per_image).sizes)

    @cached_property
    def data_digest(self) -> str:
        return self._data.digest()

    def with_settings(self, **changes: Any) -> Self:
        task = super().with_settings(**changes)
        task._trainer = None
        return task

    def start(self, folder: Path) -> None:
        write_json(folder / IMAGE_LIST, self._data.image_list())

    def hyperparameters(self) -> dict[str, Any]:
        usual = asdict(QuestionTraining(epochs=self._given.epochs))
        return {name: value for name, value in asdict(self._given).items() if value != usual[name]}

    def describe(self) -> str:
        images = len(self._data.questions.images.splits["train"])
        return f"a dilated DenseNet on {len(self._train_images):,} questions about {images:,} images"

    def summary(self) -> dict[str, Any]:
        return self._data.summary() | {"image_size": self._image_shape()[:2], "epochs": self.settings.epochs}

    def _image_shape(self) -> tuple[int, ...]:
        size = self.settings.image_size or self._default_size()
        return (*(size if isinstance(size, tuple) else (size, size)), 3)

    def network(self) -> keras.Model:
        settings, data = self.settings, self._data
        image = ImageSpec(self._image_shape(), settings.resize, pixel_range=data.pixel_range)
        return text_vqa(
            image, data.vocabulary, data.answers, settings.stages(), settings.stem_filters, settings.weights
        )

    def _trainer_for(self, model: keras.Model, shard: Shard = WHOLE) -> QuestionTrainer:
        if not self._trainer or self._trainer.model is not model:
            self._trainer = QuestionTrainer(model, self._data.questions, self.settings, shard)
        return self._trainer

    def phases(self, model: keras.Model, shard: Shard = WHOLE) -> list[Phase]:
        (phase,) = super().phases(model, shard)
        return [phase._replace(stand_in=self._trainer_for(model, shard).stand_in)]

    def compile(self, model: keras.Model, learning_rate: float, steps: int) -> None:
        optimizer = muon(warmup_cosine(learning_rate, 0, steps, WARMUP_FRACTION), WEIGHT_DECAY)
        metric = keras.metrics.SparseCategoricalAccuracy(name="accuracy")
        model.compile(
            decaying_kernels_only(optimizer, model), "sparse_categorical_crossentropy", metrics=[metric]
        )

    def batches(self, first_epoch: int, shard: Shard) -> Any:
        return (self._trainer or self._trainer_for(self.build_model(), shard)).for_fit(first_epoch, shard)

    def validate(self, model: keras.Model) -> dict[str, float]:
        answers = self._trainer_for(model).predict("validation")
        return {"loss": answers.loss(), "accuracy": float(answers.right.mean())}

    def report(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        trainer, questions = self._trainer_for(model), self._data.questions
        splits: list[str] = [split for split in ("validation", "test") if split in questions.images.splits]
        answers, train = {split: trainer.predict(split) for split in splits}, questions.split("train")
        write_report(folder, answers)
        self.start(folder)  # A search's folder gets its images.json here.
        scores = {split: score(each, train) for split, each in answers.items()}
        return scores | {"answers": self._data.answers, "training_questions": len(train)}


def train_on_questions(
    data: PathLike,
    out: PathLike,
    *,
    columns: Columns | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int | str = "auto",
    devices: Devices = ONE_DEVICE,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model to answer questions about images, and write the results. Returns what metrics.json holds.

    Called again with the same data, settings and folder, it resumes after the last finished epoch.

    >>> kd.train_on_questions("questions.csv", "runs/questions", epochs=1, verbose=0)["answers"]
    ['blue', 'red']

    Args:
        data: a CSV, JSON or JSON Lines file of images, questions and answers, or the folder of CLEVR or of
            easy-VQA.
        columns: how to read a table, where its content leaves that open.
        devices: `keras_densenet.all_devices()`, for data parallelism.
        settings: fields of `QuestionTraining`, such as `epochs` or `weights`.
    """
    task = QuestionsTask(data, QuestionTraining(**settings), columns)
    return run(task, out, callbacks=callbacks, verbose=verbose, devices=devices)
