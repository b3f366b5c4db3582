"""The settings of a run on a user's own questions."""

import os
from dataclasses import dataclass

from keras_densenet.classifier.settings import MAX_BATCH_SIZE, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from keras_densenet.errors import check_choice, check_integer, check_number
from keras_densenet.models.densenet import MAX_GROWTH_RATE, StageConfig
from keras_densenet.training.task import MAX_EPOCHS, MAX_SEED, PRECISIONS

MAX_QUESTIONS_PER_STEP = 8192


@dataclass(frozen=True)
class QuestionTraining:
    """The settings of `train_on_questions`.

    Args:
        weights: "imagenet" or another source of DenseNet-121's weights, for a frozen stem that suits
            photos. None trains a small stem from scratch.
        image_size: the side of a square, or the height and the width. By default, the images' usual size,
            shrunk to at most 128 pixels; with `weights`, scaled to 224.
        resize: how an image is fitted to `image_size`: "pad" or "squash".
        epochs: by default 8, and more for a few questions or fewer for very many.
        batch_size: the images in a training step.
        questions_per_image: the most that an image brings to one step. One with more is in several steps.
        validation_share: the fraction of the images held out, unless the data has a validation split. Data
            without any splits gives as many again for the test.
        stem_filters: the width of the stem that is trained from scratch.
        blocks, growth_rate, dilation_base, dropout: as for `DenseNet`.
    """

    weights: str | None = None
    image_size: int | tuple[int, int] | None = None
    resize: str = "pad"
    epochs: int | None = None
    batch_size: int = 16
    questions_per_image: int = 8
    learning_rate: float = 6e-3
    validation_share: float = 0.1
    stem_filters: int = 32
    blocks: tuple[int, ...] = (4, 3)
    growth_rate: int = 32
    dilation_base: int = 2
    dropout: float = 0.0
    precision: str = "float32"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("image_size", "blocks"):
            if isinstance(value := getattr(self, name), list):  # JSON gives lists.
                object.__setattr__(self, name, tuple(value))
        if self.weights is not None:
            object.__setattr__(self, "weights", os.fspath(self.weights))
        if self.image_size is not None:
            is_pair = isinstance(self.image_size, tuple) and len(self.image_size) == 2
            for side in self.image_size if is_pair else [self.image_size]:  # type: ignore[union-attr]
                check_integer("image_size", side, MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)
        if self.epochs is not None:
            check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        check_choice("resize", self.resize, ("pad", "squash"))
        check_choice("precision", self.precision, PRECISIONS)
        check_integer("batch_size", self.batch_size, low=2, high=MAX_BATCH_SIZE)
        check_integer(
            "questions_per_image", self.questions_per_image, high=MAX_QUESTIONS_PER_STEP // self.batch_size
        )
        check_integer("stem_filters", self.stem_filters, low=2, high=MAX_GROWTH_RATE)
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_number("validation_share", self.validation_share, 0, 0.5, "()")
        check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        self.stages()  # It checks them.

    def unused_settings(self) -> dict[str, str]:
        """The fields that differ from their defaults but have no effect, each with the reason."""
        changed = self.weights and self.stem_filters != QuestionTraining.stem_filters
        return {"stem_filters": "the stem is pretrained"} if changed else {}

    def stages(self) -> StageConfig:
        return StageConfig(self.blocks, self.growth_rate, 0.5, False, self.dilation_base, 4, self.dropout)
