"""The settings of a Sort-of-CLEVR run, and the named presets."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.models.densenet import StageConfig
from keras_densenet.models.vqa import STEM_FILTERS
from keras_densenet.training.task import MAX_EPOCHS, MAX_SEED, PRECISIONS
from sort_of_clevr.pipeline import MAX_BATCH_SIZE, MAX_SCENES, SPLIT_SIZES
from sort_of_clevr.scenes import IMAGE_SIZE, OBJECTS, check_image_size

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
    "pool_norm",
    "question_units",
    "l2",
)


# With a data file, it decides these, and all of its scenes are used unless fewer are asked for.
FROM_FILE = {"ternary": None, "image_size": None} | {f"{split}_scenes": MAX_SCENES for split in SPLIT_SIZES}


@dataclass(frozen=True)
class Recipe:
    """The settings of a model, its data and its optimizer. The defaults are the paper's, where it has any."""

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
    conditioning: str | None = "head"  # None is "pair" with ternary questions, and "subject" without.
    pooling: str = "avg"
    pool_norm: bool | None = None
    question_units: int | None = None
    l2: float = 2e-5  # Its gradient is the paper's weight decay of 4e-5.
    # Arguments of the two baselines.
    head_dropout: float = 0.5
    relation_units: int = 256
    fade_share: float | None = None  # The relation network's `fade_steps`, as a fraction of all.
    # Data: generated from the seed, or else read from the file `data`.
    data: str | None = None
    ternary: bool | None = False
    image_size: int | None = IMAGE_SIZE
    train_scenes: int = SPLIT_SIZES["train"]
    validation_scenes: int = SPLIT_SIZES["validation"]
    test_scenes: int = SPLIT_SIZES["test"]
    augment: bool = False
    questions_per_family: int | None = 10
    # In its place, with ternary questions: train on all questions about so many colours and so many pairs.
    subjects_per_scene: int | None = None
    # Optimizer. A `_share` is a fraction: of the peak rate, and of the steps.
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
        if self.data is None or self.image_size is not None:
            check_image_size(self.image_size)
        if self.subjects_per_scene is not None:
            check_integer("subjects_per_scene", self.subjects_per_scene, high=OBJECTS)
        if self.ternary is False and (self.conditioning == "pair" or self.subjects_per_scene):
            raise InputError(
                "conditioning=pair and subjects_per_scene are for ternary questions. Add --ternary."
            )
        check_integer("seed", self.seed, low=0, high=MAX_SEED)
        check_integer("epochs", self.epochs, high=MAX_EPOCHS)
        check_integer("batch_size", self.batch_size, high=MAX_BATCH_SIZE)
        for split in SPLIT_SIZES:
            check_integer(f"{split}_scenes", getattr(self, f"{split}_scenes"), high=MAX_SCENES)
        check_number("learning_rate", self.learning_rate, 0, float("inf"), "()")
        check_number("final_rate_share", self.final_rate_share, 0, 1, "[]")
        check_number("fade_share", self.fade_share or 0, 0, 1)
        for name in ("warmup_share", "decoupled_decay"):
            check_number(name, getattr(self, name), 0, 1)

    def changed(self, **changes: Any) -> Recipe:
        """A copy with other fields, and with the defaults that follow from a new `model` or `data`."""
        model = changes.get("model", self.model)
        if model == "densenet":
            changes = {"dilation_base": 1} | changes
        own = asdict(self)
        unused = [name for name in DENSENET_FIELDS if changes.get(name, own[name]) != own[name]]
        if model in MODELS[:2] and unused:
            raise InputError(f"{unused[0]} is a setting of the DenseNets, and the model is {model}.")
        if changes.get("data") is not None:
            changes = FROM_FILE | changes | {"data": os.fspath(changes["data"])}
        return replace(self, **changes)

    def changes(self) -> dict[str, Any]:
        """The fields that differ from the preset's."""
        preset = asdict(PRESETS.get(self.preset, self)) | implied_settings(self.preset, asdict(self))
        return {name: value for name, value in asdict(self).items() if value != preset[name]}

    def unused_settings(self) -> dict[str, str]:
        """The fields that differ from the preset's but have no effect, each with the reason."""
        unused = {
            "stem_filters": self.stem == "plain" and "the stem is plain",
            "relation_units": self.model != "cnn-rn" and f"the model is {self.model}",
            "fade_share": self.model != "cnn-rn" and f"the model is {self.model}",
            "head_dropout": self.model not in MODELS[:2] and f"the model is {self.model}",
            "questions_per_family": (self.data is not None and "the file holds the questions")
            or (self.subjects_per_scene and "subjects_per_scene is set"),
            "subjects_per_scene": self.data is not None and "the file holds the questions",
        }
        return {name: reason for name, reason in unused.items() if reason and name in self.changes()}


_QUICK = Recipe(
    preset="quick",
    growth_rate=32,
    dilation_base=3,
    dropout=0.0,
    blocks=(4, 3),
    compression=0.5,
    stem="strided",
    conditioning="subject",
    question_units=64,
    relation_units=64,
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
)

PRESETS = {
    "quick": _QUICK,
    "best": replace(
        _QUICK,
        preset="best",
        stem_filters=(32, 64, 64),
        pooling="max",
        epochs=80,
        batch_size=32,
        learning_rate=1e-2,
    ),
    "paper": Recipe(),
}

# What our presets change for generated ternary questions. A scene trains 4 of its 21 pairs and validates all.
_PAIRS = {
    "conditioning": "pair",
    "subjects_per_scene": 2,
    "dilation_base": 2,
    "learning_rate": 1e-2,
    "validation_scenes": 250,
}
TERNARY: dict[str, dict[str, Any]] = {
    "quick": _PAIRS | {"epochs": 7},
    "best": _PAIRS | {"epochs": 105, "stem_filters": STEM_FILTERS, "pooling": "avg"},
}
# And for the relation network, which pays for each question, and so learns most from few of each scene.
RELATION_NETWORK: dict[str, Any] = {
    "fade_share": 0.3,
    "head_dropout": 0.0,
    "questions_per_family": 2,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "validation_scenes": 250,
}


def implied_settings(preset: str, given: dict[str, Any]) -> dict[str, Any]:
    """What a preset changes for the model and the kind of questions among the `given` settings."""
    if preset not in TERNARY or given.get("model") == "cnn-mlp":
        return {}
    if given.get("model") == "cnn-rn":
        return RELATION_NETWORK | ({"epochs": 12} if preset == "quick" else {})
    if given.get("data") is not None:
        return {"conditioning": None}
    if not given.get("ternary") or given.get("conditioning") not in (None, "pair"):
        return {}
    return (
        TERNARY[preset]
        | ({"dilation_base": 1} if given.get("model") == "densenet" else {})
        | ({"subjects_per_scene": None} if given.get("questions_per_family") else {})
    )


def recipe(preset: str = "quick", **changes: Any) -> Recipe:
    """A preset, with some fields of its `Recipe` changed.

    >>> soc.recipe("quick", blocks=(2, 2)).blocks
    (2, 2)
    """
    check_choice("preset", preset, PRESETS)
    return PRESETS[preset].changed(**implied_settings(preset, changes) | changes)
