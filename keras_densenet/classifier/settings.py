"""The settings of a fine-tuning run."""

import os
from dataclasses import dataclass

from keras_densenet.data.resizing import RESIZE_MODES
from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE, PUBLISHED_SIZES, StageConfig
from keras_densenet.training.task import MAX_EPOCHS, MAX_SEED, PRECISIONS

MODELS = {f"densenet{depth}": size for depth, size in PUBLISHED_SIZES.items()}
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 32, 2048
MAX_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Finetuning:
    """The settings of `finetune`.

    Args:
        weights: as for the builders. None trains from scratch.
        image_size: the side of a square, or the height and the width.
        epochs: the number of epochs, including the head's. By default 8; from pretrained weights, fewer for
            many images, down to 4.
        head_epochs: the first epochs, with the trunk frozen; by default 1, or none from scratch.
        learning_rate: the peak for the whole network; by default 1e-3, or 5e-4 for pretrained weights
            and fewer than 100 steps in an epoch.
        validation_share: the fraction of each class held out, unless the data has a validation split.
        class_weights: weigh each class equally, however many images it has.
        augment, flip: augment by shrinking and moving (or for "crop", by cropping), and with horizontal
            flips.
        resize: how an image is fitted to `image_size`: "pad", "squash" or "crop".
        dropout: the rate before the head; from scratch, the rate after every convolution.
        blocks, growth_rate, dilation_base, dilation_cycle: as for `DenseNet`, in place of `model`'s own.
    """

    model: str = "densenet121"
    weights: str | None = "imagenet"
    image_size: int | tuple[int, int] = DEFAULT_IMAGE_SIZE
    epochs: int | None = None
    head_epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    validation_share: float = 0.1
    class_weights: bool = False
    augment: bool = True
    flip: bool = True
    precision: str = "float32"
    seed: int = 0
    resize: str = "pad"
    dropout: float = 0.0
    blocks: tuple[int, ...] | None = None
    growth_rate: int | None = None
    dilation_base: int = 1
    dilation_cycle: int | None = 4

    def __post_init__(self) -> None:
        for name in ("image_size", "blocks"):
            if isinstance(value := getattr(self, name), list):  # JSON gives lists.
                object.__setattr__(self, name, tuple(value))
        check_choice("model", self.model, MODELS)
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("resize", self.resize, RESIZE_MODES)
        for side in self.height_and_width if len(self.height_and_width) == 2 else [self.image_size]:
            check_integer("image_size", side, MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)
        check_integer("batch_size", self.batch_size, low=2, high=MAX_BATCH_SIZE)
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_number("validation_share", self.validation_share, 0, 1, "()")
        StageConfig(*self.network_size, 0.5, True, self.dilation_base, self.dilation_cycle, self.dropout)
        if self.epochs is not None:
            check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        if self.head_epochs is not None:
            check_integer("head_epochs", self.head_epochs, low=0, high=self.epochs or MAX_EPOCHS)
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        if self.weights is not None:
            object.__setattr__(self, "weights", os.fspath(self.weights))
        elif self.head_epochs:
            raise InputError("head_epochs needs pretrained weights: a frozen random trunk teaches nothing.")
        if self.weights == "imagenet" and (
            self.dilation_base != 1 or self.network_size != MODELS[self.model]
        ):
            raise InputError(
                "ImageNet weights fix blocks, growth_rate and dilation_base. Give --weights none."
            )

    @property
    def height_and_width(self) -> tuple[int, ...]:
        return self.image_size if isinstance(self.image_size, tuple) else (self.image_size,) * 2

    @property
    def network_size(self) -> tuple[tuple[int, ...], int]:
        """The blocks and the growth rate."""
        blocks, growth_rate = MODELS[self.model]
        return self.blocks or blocks, growth_rate if self.growth_rate is None else self.growth_rate
