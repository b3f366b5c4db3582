"""Sort-of-CLEVR as a task for `keras_densenet.training.run`."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

import keras_densenet as kd
from keras_densenet.data.loader import WHOLE, Shard
from keras_densenet.errors import InputError
from keras_densenet.models.vqa import with_few_pairs
from keras_densenet.training import Task, run
from keras_densenet.training.devices import ONE_DEVICE, Devices
from keras_densenet.training.folders import has_begun, read_settings
from keras_densenet.training.loop import keras_scores
from keras_densenet.training.optimizers import decaying_kernels_only, muon, warmup_cosine
from keras_densenet.training.task import Phase
from keras_densenet.utils.types import PathLike
from sort_of_clevr.answers import ANSWERS, answer_labels
from sort_of_clevr.pipeline import GeneratedSplit, SplitPipeline
from sort_of_clevr.plots import draw_answer_sheet
from sort_of_clevr.presets import DENSENET_FIELDS, FROM_FILE, Recipe, implied_settings
from sort_of_clevr.questions import families, width
from sort_of_clevr.scenes import IMAGE_SIZE
from sort_of_clevr.scoring import evaluate, metrics
from sort_of_clevr.storage.reading import StoredSplit, has_true_scenes, read_data

EVALUATION_BATCH_SIZE = 25
# A search's winner is trained in full and on any data, so best.json leaves these out.
NOT_HYPERPARAMETERS = ("seed", "epochs", "data", *FROM_FILE)


class SortOfClevrTask(Task):
    """A recipe's model on generated scenes or a data file. Its `settings` include what the file decides."""

    kind = "train"
    score = "relational"
    data_settings = ("preset", "seed", "data", "ternary", "validation_scenes", "test_scenes")
    settings: Recipe

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.settings = recipe
        if recipe.data is not None:
            with tf.device("CPU"):  # The parent of a search must leave the GPUs' memory to its trials.
                self.settings = _fitted_to_file(recipe, recipe.data)
        self._ternary = bool(self.settings.ternary)
        if recipe.conditioning is None:
            self.settings = replace(self.settings, conditioning="pair" if self._ternary else "subject")
        if self.settings.conditioning == "pair":
            self.score = "combined"
        self.curves = families(self._ternary)

    @cached_property
    def data_digest(self) -> str | None:
        if self.settings.data is None:
            return None
        with Path(self.settings.data).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def training_examples(self) -> int:
        return self.settings.train_scenes

    @property
    def _image_size(self) -> int:
        return self.settings.image_size or IMAGE_SIZE

    def describe(self) -> str:
        recipe = self.settings
        text = f"{recipe.preset} {recipe.model} with seed {recipe.seed} on {recipe.train_scenes:,} scenes"
        if self._recipe.augment and not recipe.augment:
            return f"{text} (no augmentation, since the file has no scenes that match its images)"
        return text

    def with_settings(self, **changes: Any) -> Self:
        settings = self.settings.changed(**changes)  # It knows which settings follow from the model.
        if settings.data and changes.keys() & {"image_size", "train_scenes", "augment"}:
            settings = _fitted_to_file(settings, settings.data)
        return super().with_settings(**asdict(settings))

    def hyperparameters(self) -> dict[str, Any]:
        changes = {
            name: value for name, value in self._recipe.changes().items() if name not in NOT_HYPERPARAMETERS
        }
        return {"preset": self.settings.preset, **changes}

    def for_folder(self, folder: Path) -> Self:
        return self.migrated(read_settings(folder, self.kind)) if has_begun(folder) else self

    def migrated(self, stored: dict[str, Any]) -> Self:
        if "subjects_per_scene" in stored:
            return self
        # In release 0.1.0, a preset was the same for every model and kind of question.
        own = asdict(self._recipe)
        implied = implied_settings(self._recipe.preset, own).items() & own.items()
        then: dict[str, Any] = {name: stored.get(name) for name, _ in implied}
        earlier = replace(self._recipe, **then)
        return self if earlier == self._recipe else type(self)(earlier)

    def phases(self, model: keras.Model, shard: Shard = WHOLE) -> list[Phase]:
        (phase,), recipe = super().phases(model, shard), self.settings
        if recipe.conditioning == "pair" and recipe.subjects_per_scene and recipe.data is None:
            phase = phase._replace(stand_in=with_few_pairs(model, 2 * recipe.subjects_per_scene))
        return [phase]

    def network(self) -> keras.Model:
        recipe, labels = self.settings, answer_labels(self._ternary)
        sizes = ((self._image_size, self._image_size, 3), width(self._ternary), len(ANSWERS))
        if recipe.model == "cnn-mlp":
            return kd.CnnMlpVQA(*sizes, recipe.head_dropout, labels=labels)
        if recipe.model == "cnn-rn":
            fade_steps = int((recipe.fade_share or 0) * recipe.epochs * self.steps_per_epoch)
            options: dict[str, Any] = {"relation_units": recipe.relation_units, "fade_steps": fade_steps}
            return kd.RelationNetworkVQA(*sizes, recipe.head_dropout, labels=labels, **options)
        options = {name: getattr(recipe, name) for name in DENSENET_FIELDS}
        return kd.DilatedDenseNetVQA(*sizes, labels=labels, **options)

    def compile(self, model: keras.Model, learning_rate: float, steps: int) -> None:
        recipe, decay = self.settings, self.settings.decoupled_decay or None
        rate = warmup_cosine(
            learning_rate, recipe.final_rate_share * learning_rate, steps, recipe.warmup_share
        )
        if recipe.optimizer == "muon":
            optimizer = muon(rate, decay)
        else:
            optimizer = keras.optimizers.Adam(rate, weight_decay=decay)
        optimizer = decaying_kernels_only(optimizer, model)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=metrics(self._ternary))

    def split(self, name: str) -> SplitPipeline:
        recipe, training = self.settings, name == "train"
        size = recipe.batch_size if training else EVALUATION_BATCH_SIZE
        count = getattr(recipe, f"{name}_scenes")
        augment, per_family = (recipe.augment, recipe.questions_per_family) if training else (False, None)
        if recipe.data is not None:
            return StoredSplit(read_data(recipe.data)[name][:count], name, size, recipe.seed, augment)
        kind = (per_family, self._ternary, self._image_size, recipe.subjects_per_scene if training else None)
        return GeneratedSplit(name, size, recipe.seed, count, augment, *kind)

    def batches(self, first_epoch: int, shard: Shard) -> tf.data.Dataset:
        return self.split("train").batches_from(first_epoch, shard)

    def validate(self, model: keras.Model) -> dict[str, float]:
        scores = keras_scores(model, self.split("validation").epoch(0))
        return {name: scores[name] for name in ("loss", *self.curves, "combined")}

    def report(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        test = self.split("test").epoch(0)
        draw_answer_sheet(folder / "samples.png", model, next(iter(test)))
        return {"test": evaluate(model, test)}


def _fitted_to_file(recipe: Recipe, path: str) -> Recipe:
    splits = read_data(path)
    found: dict[str, Any] = {"ternary": splits["train"].ternary, "image_size": splits["train"].image_size}
    for name, value in found.items():
        if getattr(recipe, name) not in (None, value):
            raise InputError(f"{path} has {name} {value}, not {getattr(recipe, name)}. Leave that out.")
    for name, part in splits.items():
        found[f"{name}_scenes"] = min(len(part), getattr(recipe, f"{name}_scenes"))
    augment = recipe.augment and has_true_scenes(splits["train"])
    return replace(
        recipe, **found, data=str(Path(path).resolve()), augment=augment, questions_per_family=None
    )


def train(
    recipe: Recipe,
    out: PathLike,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int | str = "auto",
    devices: Devices = ONE_DEVICE,
) -> dict[str, Any]:
    """Train, test the best validation epoch and write the results. Returns what metrics.json holds.

    Called again with the same recipe and folder, it resumes after the last finished epoch.

    >>> results = soc.train(soc.recipe("quick", epochs=1, train_scenes=16), "runs/tiny", verbose=0)
    >>> 0 <= results["test"]["relational"] <= 1
    True

    Args:
        devices: `keras_densenet.all_devices()`, for data parallelism.
    """
    return run(SortOfClevrTask(recipe), out, callbacks=callbacks, verbose=verbose, devices=devices)
