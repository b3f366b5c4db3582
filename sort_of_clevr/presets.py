"""The named recipes."""

from dataclasses import replace
from typing import Any

from keras_densenet.errors import check_choice
from sort_of_clevr.recipes import Recipe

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


def recipe(preset: str = "quick", **changes: Any) -> Recipe:
    """A preset with some of its fields changed, as by `Recipe.changed`."""
    check_choice("preset", preset, PRESETS)
    return PRESETS[preset].changed(**changes)
