"""Everything that decides a training run."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras

import keras_densenet as kd
from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.models.densenet import StageConfig
from keras_densenet.models.vqa import STEM_FILTERS
from keras_densenet.training import (
    MAX_EPOCHS,
    MAX_SEED,
    PRECISIONS,
    ConvolutionMuon,
    decaying_kernels_only,
    seeded_building,
    warmup_cosine,
)
from sort_of_clevr.accuracy import metrics
from sort_of_clevr.answers import ANSWERS, answer_labels
from sort_of_clevr.data import Split
from sort_of_clevr.passes import MAX_BATCH_SIZE, MAX_SCENES, SPLIT_SIZES, Passes
from sort_of_clevr.questions import width
from sort_of_clevr.reading import read_data
from sort_of_clevr.scenes import IMAGE_SIZE, check_image_size
from sort_of_clevr.stored import StoredSplit, has_true_scenes

EVALUATION_BATCH_SIZE = 25
MODELS = ("cnn-mlp", "cnn-rn", "densenet", "dilated-densenet")
DENSENET_FIELDS = (
    "growth_rate",
    "dilation_base",
    "dropout",
    "blocks",
    "compression",
    "stem",
    "stem_filters",
    "conditioning",
    "pooling",
    "question_units",
    "l2",
)


@dataclass(frozen=True)
class Recipe:
    """A model, its data and its optimizer. The defaults are the paper's, where it states any."""

    preset: str = "paper"
    seed: int = 0
    model: str = "dilated-densenet"
    precision: str = "float32"
    # Arguments of DilatedDenseNetVQA.
    growth_rate: int = 32
    dilation_base: int = 2
    dropout: float = 0.2
    blocks: tuple[int, ...] = (4, 4, 4)
    compression: float = 1.0
    stem: str = "plain"
    stem_filters: tuple[int, ...] = STEM_FILTERS
    conditioning: str = "head"
    pooling: str = "avg"
    question_units: int | None = None
    l2: float = 2e-5  # Its gradient is the paper's weight decay of 4e-5.
    # Arguments of the two baselines.
    head_dropout: float = 0.5
    relation_units: int = 256
    # Data: generated from the seed, or else read from the file `data`.
    data: str | None = None
    ternary: bool = False
    image_size: int = IMAGE_SIZE
    train_scenes: int = SPLIT_SIZES["train"]
    validation_scenes: int = SPLIT_SIZES["validation"]
    test_scenes: int = SPLIT_SIZES["test"]
    augment: bool = False
    questions_per_family: int | None = 10
    # Optimizer.
    optimizer: str = "adam"
    epochs: int = 250
    batch_size: int = 32
    learning_rate: float = 1e-3
    final_rate_share: float = 0.01
    warmup_share: float = 0.0
    decoupled_decay: float = 0.0

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        shared = ("blocks", "growth_rate", "compression", "dilation_base", "dropout", "l2")
        StageConfig(**{name: getattr(self, name) for name in shared})  # It checks them.
        if self.model == "densenet" and self.dilation_base != 1:
            raise InputError(f"The model densenet has dilation base 1, not {self.dilation_base}.")
        for name in ("blocks", "stem_filters"):
            object.__setattr__(self, name, tuple(getattr(self, name)))  # JSON gives lists.
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("optimizer", self.optimizer, ("adam", "muon"))
        check_image_size(self.image_size)
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        check_integer("batch_size", self.batch_size, high=MAX_BATCH_SIZE)
        for split in SPLIT_SIZES:
            check_integer(f"{split}_scenes", getattr(self, f"{split}_scenes"), high=MAX_SCENES)
        check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        check_number("final_rate_share", self.final_rate_share, 0, 1, "[]")
        for name in ("warmup_share", "decoupled_decay"):
            check_number(name, getattr(self, name), 0, 1)

    def changed(self, **changes: Any) -> "Recipe":
        """A copy with other fields, and with those that follow from a new `model` or `data`."""
        model = changes.get("model", self.model)
        if model == "densenet":
            changes = {"dilation_base": 1} | changes
        if model in MODELS[:2] and (unused := sorted(changes.keys() & set(DENSENET_FIELDS))):
            raise InputError(f"{unused[0]} is a setting of the DenseNets, and the model is {model}.")
        if changes.get("data") is not None:
            changes |= self._settings_of_file(changes)
        return replace(self, **changes)

    def _settings_of_file(self, changes: dict[str, Any]) -> dict[str, Any]:
        splits = read_data(changes["data"])
        train = splits["train"]
        settings: dict[str, Any] = {"ternary": train.ternary, "image_size": train.image_size}
        for name, value in settings.items():
            if changes.get(name, value) != value:
                raise InputError(
                    f"{changes['data']} has {name} {value}, not {changes[name]}. Leave that out."
                )
        for name, part in splits.items():
            settings[f"{name}_scenes"] = min(len(part), changes.get(f"{name}_scenes", len(part)))
        return settings | {
            "data": str(Path(changes["data"]).resolve()),
            "augment": changes.get("augment", self.augment) and has_true_scenes(train),
            "questions_per_family": None,
        }

    @cached_property
    def data_digest(self) -> str | None:
        """Stored with a run, so that it cannot go on with a file that has changed."""
        if self.data is None:
            return None
        with Path(self.data).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.train_scenes / self.batch_size)

    def build_model(self) -> keras.Model:
        with seeded_building(self.seed, self.precision):
            return self._model()

    def _model(self) -> keras.Model:
        task = ((self.image_size, self.image_size, 3), width(self.ternary), len(ANSWERS))
        labels = answer_labels(self.ternary)
        if self.model == "cnn-mlp":
            return kd.CnnMlpVQA(*task, self.head_dropout, labels=labels)
        if self.model == "cnn-rn":
            return kd.RelationNetworkVQA(
                *task, self.head_dropout, relation_units=self.relation_units, labels=labels
            )
        return kd.DilatedDenseNetVQA(
            *task, labels=labels, **{name: getattr(self, name) for name in DENSENET_FIELDS}
        )

    def compile(self, model: keras.Model, steps: int) -> None:
        """Give the model a new optimizer whose schedule ends after `steps`."""
        rate = warmup_cosine(
            self.learning_rate, self.final_rate_share * self.learning_rate, steps, self.warmup_share
        )
        decay = self.decoupled_decay or None
        if self.optimizer == "muon":
            # The first convolution sees three colours only, too few directions to orthogonalise.
            optimizer = ConvolutionMuon(
                rate, momentum=0.9, weight_decay=decay, adam_weight_decay=decay, exclude_layers=["stem_conv1"]
            )
        else:
            optimizer = keras.optimizers.Adam(rate, weight_decay=decay)
        optimizer = decaying_kernels_only(optimizer, model)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=metrics(self.ternary))

    def split(self, name: str) -> Passes:
        training = name == "train"
        batch_size = self.batch_size if training else EVALUATION_BATCH_SIZE
        shared = (name, batch_size, self.seed, getattr(self, f"{name}_scenes"), training and self.augment)
        if self.data is not None:
            return StoredSplit(read_data(self.data)[name], *shared)
        return Split(*shared, self.questions_per_family if training else None, self.ternary, self.image_size)
