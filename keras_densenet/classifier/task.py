"""The task of training a classifier on a user's own images."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_densenet.classifier.loss import Objective
from keras_densenet.classifier.metrics import best_thresholds, score
from keras_densenet.classifier.plots import draw_confusion, draw_mistakes, draw_roc
from keras_densenet.classifier.predictions_table import write_predictions
from keras_densenet.classifier.run_data import RunData
from keras_densenet.classifier.settings import Finetuning
from keras_densenet.classifier.summary import summarize
from keras_densenet.classifier.trainer import ClassifierTrainer
from keras_densenet.data.dataset import Dataset
from keras_densenet.data.loader import WHOLE, Shard
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.layers import LabelledDense
from keras_densenet.models.densenet import DenseNet, imagenet_weights
from keras_densenet.models.pretrained import open_weights
from keras_densenet.models.spec import spec_of
from keras_densenet.training import Phase, Task, run
from keras_densenet.training.devices import ONE_DEVICE, Devices
from keras_densenet.training.folders import IMAGE_LIST, MANIFEST, is_unused, read_settings
from keras_densenet.training.optimizers import adam, decaying_kernels_only, warmup_cosine
from keras_densenet.utils.files import write_json
from keras_densenet.utils.types import PathLike

HEAD_RATE = 3e-3
LOW_RATE, HIGH_RATE = 5e-4, 1e-3
# With so many steps in an epoch, a pretrained trunk gains from the higher rate too. With few, it loses.
MANY_STEPS = 100
WARMUP_FRACTION = 0.1
WEIGHT_DECAY = 0.01
# By default, a pretrained network trains whole for about this many steps, within these numbers of epochs.
TRUNK_STEPS, TRUNK_EPOCHS = 400, (3, 7)
USUAL_EPOCHS = 8
NOT_IN_FORMAT_1 = ("dropout", "blocks", "growth_rate", "dilation_base", "dilation_cycle")


class ClassifierTask(Task):
    """A DenseNet on a folder or a table of labelled images. `finetune` documents the arguments."""

    kind = "finetune"
    data_settings = ("seed", "validation_share")
    settings: Finetuning

    def __init__(self, data: PathLike, settings: Finetuning, columns: Columns | None = None) -> None:
        self._given = self.settings = settings
        self._data = RunData.read(data, settings, columns)
        trunk_epochs = int(np.clip(math.ceil(TRUNK_STEPS / self.steps_per_epoch), *TRUNK_EPOCHS))
        default = self._head_epochs() + trunk_epochs if settings.weights else USUAL_EPOCHS
        self.settings = replace(settings, epochs=settings.epochs or default)
        objective = Objective(self.dataset, settings.class_weights)
        self.score, self.curves = objective.score, list(dict.fromkeys([objective.accuracy, objective.score]))
        self._trainer: ClassifierTrainer | None = None

    @property
    def dataset(self) -> Dataset:
        return self._data.dataset

    def _head_epochs(self) -> int:
        given = self.settings.head_epochs
        return int(self.settings.weights is not None) if given is None else given

    @property
    def training_examples(self) -> int:
        return len(self.dataset.splits["train"])

    @property
    def data_digest(self) -> str:
        return self._data.digest()

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        if not self._data.is_format_1:
            return identity
        unchanged = [
            name for name in NOT_IN_FORMAT_1 if getattr(self._given, name) == getattr(Finetuning, name)
        ]
        return {name: value for name, value in identity.items() if name not in ("resize", *unchanged)}

    def for_folder(self, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file() or is_unused(folder):
            return self
        stored, task = read_settings(folder, self.kind), copy.copy(self)
        task._trainer = None
        if "resize" not in stored:  # A run of release 0.1.0 keeps its recipe.
            task._data = self._data.as_in_format_1(self._given)
            task.settings = replace(self._given, epochs=self._given.epochs or USUAL_EPOCHS, resize="crop")
        elif (folder / IMAGE_LIST).is_file():
            task._data = self._data.as_in_run(folder)
            if task._data.images != self._data.images:  # The default depends on the number of images.
                task.settings = replace(self.settings, epochs=self._given.epochs or stored["epochs"])
        return task

    def start(self, folder: Path) -> None:
        if not self._data.is_format_1:
            write_json(folder / IMAGE_LIST, self._data.images)

    def hyperparameters(self) -> dict[str, Any]:
        changed = {
            name: value for name, value in asdict(self._given).items() if value != getattr(Finetuning, name)
        }
        return {name: value for name, value in changed.items() if name != "epochs"}

    def describe(self) -> str:
        return f"{self.settings.model} on {self.training_examples:,} images"

    def summary(self) -> dict[str, Any]:
        return summarize(self.dataset, self._data.files, self._data.pixel_range)

    def check(self, folder: Path) -> None:
        if folder.resolve().is_relative_to((source := self.dataset.source).resolve()):
            raise InputError(
                f"{folder} lies inside {source}, where it would count as a class. Name a folder outside."
            )

    def network(self) -> keras.Model:
        settings = self.settings
        classes = self.dataset.classes
        (blocks, growth_rate) = self.settings.network_size
        source = settings.weights and open_weights(
            settings.weights, blocks, imagenet_weights(blocks, growth_rate)
        )
        trunk = DenseNet(
            blocks,
            growth_rate,
            dilation_base=settings.dilation_base,
            dilation_cycle=settings.dilation_cycle,
            dropout=0 if source else settings.dropout,
            include_top=False,
            pooling="avg",
            weights=settings.weights,
            input_shape=(*settings.height_and_width, source.channels if source else 3),
        )
        trunk.get_layer("scaling").image_spec |= {
            "resize": settings.resize,
            "pixel_range": self._data.pixel_range,
        }
        x = (
            keras.layers.Dropout(settings.dropout, name="dropout")(trunk.output)
            if source and settings.dropout
            else trunk.output
        )
        # From zero, the head's first steps already point at the classes, and no noise reaches the trunk.
        head = LabelledDense(
            len(classes),
            classes,
            activation="sigmoid" if self.dataset.multi_label else "softmax",
            kernel_initializer="zeros" if source else "glorot_uniform",
            dtype="float32",
            name="classifier",
        )
        return keras.Model(trunk.input, head(x), name=settings.model)

    def _trainer_for(self, model: keras.Model) -> ClassifierTrainer:
        if not self._trainer or self._trainer.model is not model:
            objective = Objective(self.dataset, self.settings.class_weights)
            self._trainer = ClassifierTrainer(model, self.dataset, self.settings, objective)
        return self._trainer

    def phases(self, model: keras.Model, shard: Shard = WHOLE) -> list[Phase]:
        settings, trainer, head = self.settings, self._trainer_for(model), self._head_epochs()
        gentle = settings.weights and (self.steps_per_epoch < MANY_STEPS or self._data.is_format_1)
        rate = settings.learning_rate or (LOW_RATE if gentle else HIGH_RATE)
        return [
            trainer.head_phase(head, HEAD_RATE, shard),
            Phase("all", range(head, settings.epochs or 0), rate),
        ]

    def compile(self, model: keras.Model, learning_rate: float, steps: int) -> None:
        objective = Objective(self.dataset, self.settings.class_weights)
        schedule = warmup_cosine(learning_rate, 0, steps, WARMUP_FRACTION)
        optimizer = decaying_kernels_only(adam(schedule, WEIGHT_DECAY), model)
        model.compile(optimizer, objective.loss, metrics=[objective.metric()])

    def batches(self, first_epoch: int, shard: Shard) -> Any:
        return (self._trainer or self._trainer_for(self.build_model())).for_fit(first_epoch, shard)

    def validate(self, model: keras.Model) -> dict[str, float]:
        return self._trainer_for(model).validate()

    def finish(self, model: keras.Model) -> None:
        if self.dataset.multi_label:
            trainer = self._trainer_for(model)
            model.get_layer("classifier").thresholds = best_thresholds(trainer.predict("validation"))
            trainer.spec = spec_of(model)

    def report(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        trainer, dataset = self._trainer_for(model), self.dataset
        predicted = {
            split: trainer.predict(split) for split in ("validation", "test") if split in dataset.splits
        }
        scores: dict[str, Any] = {split: score(each) for split, each in predicted.items()}
        rows = (
            (
                [
                    dataset.name_of(example.path),
                    split,
                    "|".join([*example.labels, *(f"{name}?" for name in example.unknown)]),
                ],
                row,
            )
            for split, each in predicted.items()
            for example, row in zip(
                each.examples, (row for _, block in each.row_blocks() for row in block), strict=True
            )
        )
        write_predictions(folder / "predictions.csv", trainer.spec, ("path", "split", "truth"), rows)
        shown = list(predicted)[-1]
        if "confusion" in scores[shown]:
            draw_confusion(folder / "confusion.png", scores[shown], f"The {shown} images")
        draw_roc(folder / "roc.png", predicted[shown], f"The {shown} images")
        draw_mistakes(folder / "mistakes.png", predicted[shown], f"The {shown} images")
        self.start(folder)  # A search's folder gets its images.json here.
        thresholds = {"thresholds": list(trainer.spec.thresholds)} if trainer.spec.thresholds else {}
        return (
            scores
            | thresholds
            | {
                "labels": dataset.classes,
                "multi_label": dataset.multi_label,
                "training_images": self.training_examples,
            }
        )


def finetune(
    data: PathLike,
    out: PathLike,
    *,
    columns: Columns | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int | str = "auto",
    devices: Devices = ONE_DEVICE,
    **settings: Any,
) -> dict[str, Any]:
    """Train a classifier on a folder or a CSV file, and write the results. Returns what metrics.json holds.

    Called again with the same images, settings and folder, it resumes after the last finished epoch.

    >>> kd.finetune("photos", "runs/photos", weights=None, image_size=32, epochs=1, verbose=0)["labels"]
    ['blue', 'red']

    Args:
        columns: how to read a CSV file, where its content leaves that open.
        devices: `keras_densenet.all_devices()`, for data parallelism.
        settings: fields of `Finetuning`, such as `image_size` or `weights`.
    """
    task = ClassifierTask(data, Finetuning(**settings), columns)
    return run(task, out, callbacks=callbacks, verbose=verbose, devices=devices)
