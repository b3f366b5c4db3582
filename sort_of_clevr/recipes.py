"""Everything that decides a training run, and the named presets."""

from dataclasses import dataclass, replace
from typing import Any

import keras

from keras_densenet import DilatedDenseNetVQA
from keras_densenet.errors import check_choice, check_integer, check_number
from keras_densenet.training import ConvolutionMuon, warmup_cosine
from keras_densenet.trunk import Trunk
from sort_of_clevr.accuracy import metrics
from sort_of_clevr.data import MAX_BATCH_SIZE, MAX_SCENES, MAX_SEED, SPLIT_SIZES, Split
from sort_of_clevr.questions import ANSWERS

MAX_EPOCHS = 100_000
EVALUATION_BATCH_SIZE = 25


@dataclass(frozen=True)
class Recipe:
    """A model, its data and its optimizer. The defaults are the paper's, where it states any."""

    preset: str = "paper"
    seed: int = 0
    # Arguments of DilatedDenseNetVQA.
    growth_rate: int = 32
    dilation_base: int = 2
    dropout: float = 0.2
    blocks: tuple[int, ...] = (4, 4, 4)
    compression: float = 1.0
    stem: str = "plain"
    conditioning: str = "head"
    question_units: int | None = None
    l2: float = 2e-5  # Its gradient is the paper's weight decay of 4e-5.
    precision: str = "float32"
    # Data.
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
        Trunk(
            self.blocks,
            self.growth_rate,
            self.compression,
            False,
            self.dilation_base,
            None,
            self.dropout,
            self.l2,
        )
        object.__setattr__(self, "blocks", tuple(self.blocks))  # JSON gives a list.
        check_choice("precision", self.precision, ("float32", "mixed_bfloat16"))
        check_choice("optimizer", self.optimizer, ("adam", "muon"))
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        check_integer("batch_size", self.batch_size, high=MAX_BATCH_SIZE)
        for name in ("train_scenes", "validation_scenes", "test_scenes"):
            check_integer(name, getattr(self, name), high=MAX_SCENES)
        check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        check_number("final_rate_share", self.final_rate_share, 0, 1, "[]")
        for name in ("warmup_share", "decoupled_decay"):
            check_number(name, getattr(self, name), 0, 1)

    def build_model(self) -> keras.Model:
        """A new model whose initial weights follow from the seed. This seeds Keras globally."""
        keras.utils.set_random_seed(self.seed)
        policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.precision)
        try:
            return self._model()
        finally:
            keras.config.set_dtype_policy(policy)

    def _model(self) -> keras.Model:
        return DilatedDenseNetVQA(
            growth_rate=self.growth_rate,
            dilation_base=self.dilation_base,
            dropout=self.dropout,
            blocks=self.blocks,
            compression=self.compression,
            stem=self.stem,
            conditioning=self.conditioning,
            question_units=self.question_units,
            l2=self.l2,
            labels=ANSWERS,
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
        optimizer.exclude_from_weight_decay(
            [weight for weight in model.trainable_weights if weight.ndim == 1]
        )
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=metrics())

    def split(self, name: str) -> Split:
        if name == "train":
            return Split(
                name, self.batch_size, self.seed, self.train_scenes, self.augment, self.questions_per_family
            )
        return Split(name, EVALUATION_BATCH_SIZE, self.seed, getattr(self, f"{name}_scenes"))


PRESETS = {
    "quick": Recipe(
        preset="quick",
        growth_rate=32,
        dilation_base=3,
        dropout=0.0,
        blocks=(4, 3),
        compression=0.5,
        stem="strided",
        conditioning="subject",
        question_units=64,
        l2=0.0,
        augment=True,
        questions_per_family=None,
        optimizer="muon",
        epochs=3,
        batch_size=16,
        learning_rate=1.6e-2,
        final_rate_share=0.0,
        warmup_share=0.05,
        decoupled_decay=0.05,
    ),
    "paper": Recipe(),
}


def recipe(preset: str = "quick", **changes: Any) -> Recipe:
    """A preset with some of its fields changed."""
    check_choice("preset", preset, PRESETS)
    return replace(PRESETS[preset], **changes)
