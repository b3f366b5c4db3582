"""The task of training a classifier on a user's own images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_densenet.classifier.metrics import Objective, predict, score
from keras_densenet.classifier.plots import draw_confusion
from keras_densenet.classifier.settings import MODELS, Finetuning
from keras_densenet.data.folders import read_labelled_images
from keras_densenet.data.images import check_readable
from keras_densenet.data.loader import ImageLoader, LoaderSettings, Shard
from keras_densenet.data.tables import Columns
from keras_densenet.errors import InputError
from keras_densenet.layers import LabelledDense
from keras_densenet.models.densenet import DenseNet
from keras_densenet.models.spec import spec_of
from keras_densenet.training import Phase, Task, run
from keras_densenet.training.devices import ONE_DEVICE, Devices
from keras_densenet.training.optimizers import decaying_kernels_only, warmup_cosine
from keras_densenet.utils.types import PathLike

HEAD_RATE = 3e-3
TRUNK_RATE = 5e-4
FROM_SCRATCH_RATE = 1e-3
WARMUP_FRACTION = 0.1
WEIGHT_DECAY = 0.01


class ClassifierTask(Task):
    """A DenseNet on a folder or a table of labelled images. `finetune` documents the arguments."""

    kind = "finetune"
    settings: Finetuning

    def __init__(self, data: PathLike, settings: Finetuning, columns: Columns | None = None) -> None:
        self.settings = settings
        dataset = read_labelled_images(data, columns)
        dataset.check_classes()
        self.dataset = dataset.with_validation(settings.validation_share, settings.seed)
        self._objective = Objective(self.dataset, settings.class_weights)
        self.score, self.curves = self._objective.score, [self._objective.accuracy]

    @property
    def data_digest(self) -> str:
        return self.dataset.digest()

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.dataset.splits["train"]) / self.settings.batch_size)

    def describe(self) -> str:
        sizes = ", ".join(f"{len(examples):,} {split}" for split, examples in self.dataset.splits.items())
        return f"{self.settings.model} on {len(self.dataset.classes):,} classes (images: {sizes})"

    def check(self, folder: Path) -> None:
        if folder.resolve().is_relative_to(self.dataset.source.resolve()):
            raise InputError(
                f"{folder} lies inside {self.dataset.source}, where it would count as a class. "
                "Name a folder outside."
            )
        paths = [example.path for split in self.dataset.splits.values() for example in split]
        check_readable(paths, self.settings.image_size)

    def network(self) -> keras.Model:
        settings, classes = self.settings, self.dataset.classes
        shape = (settings.image_size, settings.image_size, 3)
        trunk = DenseNet(
            *MODELS[settings.model],
            include_top=False,
            pooling="avg",
            weights=settings.weights,
            input_shape=shape,
        )
        # From zero, the head's first steps already point at the classes, and no noise reaches the trunk.
        head = LabelledDense(
            len(classes),
            classes,
            activation="sigmoid" if self.dataset.multi_label else "softmax",
            kernel_initializer="zeros" if settings.weights else "glorot_uniform",
            dtype="float32",
            name="classifier",
        )
        return keras.Model(trunk.input, head(trunk.output), name=settings.model)

    def phases(self, model: keras.Model) -> list[Phase]:
        settings, pretrained = self.settings, self.settings.weights is not None
        head = int(pretrained) if settings.head_epochs is None else settings.head_epochs
        rate = settings.learning_rate or (TRUNK_RATE if pretrained else FROM_SCRATCH_RATE)
        return [
            Phase("head", range(head), HEAD_RATE, frozen=model.layers[:-1]),
            Phase("all", range(head, settings.epochs), rate),
        ]

    def compile(self, model: keras.Model, learning_rate: float, steps: int) -> None:
        schedule = warmup_cosine(learning_rate, 0, steps, WARMUP_FRACTION)
        optimizer = decaying_kernels_only(keras.optimizers.Adam(schedule, weight_decay=WEIGHT_DECAY), model)
        model.compile(optimizer, self._objective.loss, metrics=[self._objective.metric()])

    def batches(self, first_epoch: int, shard: Shard) -> Any:
        settings = LoaderSettings(*(getattr(self.settings, name) for name in LoaderSettings._fields))
        loader = ImageLoader(self.dataset.splits["train"], self.dataset.classes, settings, shard)
        return loader.batches_from(first_epoch)

    def validate(self, model: keras.Model) -> dict[str, float]:
        return self._objective.validate(model)

    def report(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        splits, spec = self.dataset.splits, spec_of(model)
        scored = [split for split in ("validation", "test") if split in splits]
        scores: dict[str, Any] = {
            split: score(spec, *predict(model, spec, splits[split])) for split in scored
        }
        draw_confusion(folder / "confusion.png", scores[scored[-1]], f"The {scored[-1]} images")
        return scores | {
            "labels": self.dataset.classes,
            "multi_label": self.dataset.multi_label,
            "training_images": len(splits["train"]),
        }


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
