"""The settings of a fine-tuning run."""

import os
from dataclasses import dataclass

from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE, PUBLISHED_SIZES
from keras_densenet.training.task import MAX_EPOCHS, MAX_SEED, PRECISIONS

MODELS = {f"densenet{depth}": size for depth, size in PUBLISHED_SIZES.items()}
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 32, 2048
MAX_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Finetuning:
    """The settings of `finetune`.

    Args:
        weights: as for the builders. None trains from scratch.
        epochs: the number of epochs, including the head's.
        head_epochs: the first epochs, with the trunk frozen; by default 1, or none from scratch.
        learning_rate: the peak for the whole network; by default 5e-4, or 1e-3 from scratch.
        validation_share: the fraction of each class held out, unless the data has a validation split.
        class_weights: weigh each class equally, however many images it has.
        augment, flip: augment with random crops, and with horizontal flips.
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
