"""Everything but the images that decides a fine-tuning run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import keras

from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.layers import LabelledDense
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE, PUBLISHED_SIZES, DenseNet
from keras_densenet.training import MAX_EPOCHS, MAX_SEED, PRECISIONS, seeded_building

MODELS = {f"densenet{depth}": size for depth, size in PUBLISHED_SIZES.items()}
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 32, 2048
MAX_BATCH_SIZE = 4096
HEAD_RATE = 3e-3
TRUNK_RATE = 5e-4
FROM_SCRATCH_RATE = 1e-3


@dataclass(frozen=True)
class Finetuning:
    """A run's settings.

    Args:
        weights: as for the builders. None trains from scratch.
        epochs: all passes over the training images, the head's included.
        head_epochs: the first passes, with the trunk frozen; by default 1, or none from scratch.
        learning_rate: the peak for the whole network; by default 5e-4, or 1e-3 from scratch.
        validation_share: of each class, unless the data has a validation split.
        class_weights: weigh each class equally, however many images it has.
        augment, flip: take random crops of the training images, and mirror half of them.
    """

    model: str = "densenet121"
    weights: str | None = "imagenet"
    image_size: int = DEFAULT_IMAGE_SIZE
    epochs: int = 8
    head_epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    validation_share: float = 0.1
    class_weights: bool = False
    augment: bool = True
    flip: bool = True
    precision: str = "float32"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("model", self.model, MODELS)
        check_choice("precision", self.precision, PRECISIONS)
        check_integer("image_size", self.image_size, MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)
        check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        check_integer("batch_size", self.batch_size, low=2, high=MAX_BATCH_SIZE)
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_number("validation_share", self.validation_share, 0, 1, "()")
        if self.head_epochs is not None:
            check_integer("head_epochs", self.head_epochs, low=0, high=self.epochs)
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        if self.weights is not None:
            object.__setattr__(self, "weights", os.fspath(self.weights))
        elif self.head_epochs:
            raise InputError("head_epochs needs pretrained weights: a frozen random trunk teaches nothing.")

    def phases(self) -> list[tuple[str, range, float]]:
        """What trains, in which epochs, and at what peak rate."""
        pretrained = self.weights is not None
        head = int(pretrained) if self.head_epochs is None else self.head_epochs
        rate = self.learning_rate or (TRUNK_RATE if pretrained else FROM_SCRATCH_RATE)
        phases = [("head", range(head), HEAD_RATE), ("all", range(head, self.epochs), rate)]
        return [phase for phase in phases if phase[1]]

    def build_model(self, classes: Sequence[str], multi_label: bool) -> keras.Model:
        with seeded_building(self.seed, self.precision):
            shape = (self.image_size, self.image_size, 3)
            trunk = DenseNet(
                *MODELS[self.model], include_top=False, pooling="avg", weights=self.weights, input_shape=shape
            )
            # From zero, the head's first steps already point at the classes, and no noise reaches the trunk.
            head = LabelledDense(
                len(classes),
                classes,
                activation="sigmoid" if multi_label else "softmax",
                kernel_initializer="zeros" if self.weights else "glorot_uniform",
                dtype="float32",
                name="classifier",
            )
            return keras.Model(trunk.input, head(trunk.output), name=self.model)
