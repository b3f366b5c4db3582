"""The dilated DenseNet as a keras-tuner HyperModel."""

from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner

import sort_of_clevr as soc
from sort_of_clevr import runs
from tuning.space import HYPERPARAMETERS, SearchSpace

OBJECTIVE = keras_tuner.Objective(runs.MONITOR, "max")


class DilatedDenseNetHyperModel(keras_tuner.HyperModel):
    """Searches growth rate, dilation base and dropout, for any keras-tuner tuner.

    `tuner.search()` needs no arguments: the preset has the data. It also takes a training data
    set, `validation_data`, `epochs` and the other arguments of `model.fit`.

    Args:
        preset: the name of the preset, or the recipe, that decides all else.
        growth_rate, dilation_base, dropout: the candidates for each.
        changes: fields of the recipe to change, such as `epochs` or `train_scenes`.
    """

    def __init__(
        self,
        preset: str | soc.Recipe = "quick",
        growth_rate: Sequence[int] = SearchSpace.growth_rate,
        dilation_base: Sequence[int] = SearchSpace.dilation_base,
        dropout: Sequence[float] = SearchSpace.dropout,
        **changes: Any,
    ) -> None:
        super().__init__(name="dilated_densenet")
        self.recipe = (soc.recipe(preset) if isinstance(preset, str) else preset).changed(**changes)
        self.space = SearchSpace(growth_rate, dilation_base, dropout)

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        for name, values in self.space.candidates().items():
            own = getattr(self.recipe, name)
            hp.Choice(name, list(values), default=min(values, key=lambda value: abs(value - own)))

    def recipe_for(self, hp: keras_tuner.HyperParameters) -> soc.Recipe:
        self.declare_hyperparameters(hp)
        return self.recipe.changed(**{name: hp.get(name) for name in HYPERPARAMETERS})

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        recipe = self.recipe_for(hp)
        model = recipe.build_model()
        recipe.compile(model, recipe.epochs * recipe.steps_per_epoch)
        return model

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, x: Any = None, **options: Any
    ) -> keras.callbacks.History:
        """Train as `train` does.

        A Hyperband promotion arrives with its weights and an `initial_epoch`. It gets a new warm-up
        and decay over its own epochs, so that every round is scored at the end of a schedule.
        """
        history = keras.callbacks.History()
        history.set_model(model)
        history.on_train_begin()
        for epoch in runs.fit(model, self.recipe_for(hp), x, **options):
            history.on_epoch_end(
                epoch["epoch"] - 1, {name: value for name, value in epoch.items() if name != "epoch"}
            )
        return history
