"""The task that a search has by default: the dilated DenseNet on Sort-of-CLEVR."""

from collections.abc import Sequence
from typing import Any

import keras_tuner

import sort_of_clevr as soc
from tuning.hypermodel import TaskHyperModel
from tuning.space import Range, SearchSpace

OBJECTIVE = keras_tuner.Objective(f"val_{soc.SortOfClevrTask.score}", "max")
# A trial is a short run: these replace the preset's own.
TRIAL_BUDGET: dict[str, Any] = {"epochs": 4, "train_scenes": 2450}


def trial_recipe(**changes: Any) -> soc.Recipe:
    return soc.recipe(**TRIAL_BUDGET | changes)


def task_for_recipe(recipe: soc.Recipe) -> soc.SortOfClevrTask:
    return soc.SortOfClevrTask(recipe)


def stored_recipe(stored: dict[str, Any]) -> soc.Recipe:
    return soc.Recipe(**stored)


class DilatedDenseNetHyperModel(TaskHyperModel):
    """Searches growth rate, dilation base and dropout on Sort-of-CLEVR, for any keras-tuner tuner.

    >>> hypermodel = tuning.DilatedDenseNetHyperModel("quick", growth_rate=[8, 16], epochs=1)
    >>> tuner = keras_tuner.RandomSearch(hypermodel, tuning.OBJECTIVE, max_trials=2, directory="runs/tuner")

    Args:
        preset: the name of the preset, or the recipe, that decides all other settings.
        growth_rate, dilation_base, dropout: the candidates for each.
        changes: fields of the recipe to change, such as `epochs` or `train_scenes`.
    """

    def __init__(
        self,
        preset: str | soc.Recipe = "quick",
        growth_rate: Sequence[int] | Range | None = SearchSpace.growth_rate,
        dilation_base: Sequence[int] | Range | None = SearchSpace.dilation_base,
        dropout: Sequence[float] | Range | None = SearchSpace.dropout,
        **changes: Any,
    ) -> None:
        recipe = soc.recipe(preset, **changes) if isinstance(preset, str) else preset.changed(**changes)
        space = SearchSpace(growth_rate, dilation_base, dropout)
        super().__init__(soc.SortOfClevrTask(recipe), space, name="dilated_densenet")
