"""The settings of a search."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.training.folders import read_settings
from tuning.default_task import DilatedDenseNetHyperModel, stored_recipe, trial_recipe
from tuning.hypermodel import TaskHyperModel
from tuning.space import SearchSpace

TUNERS = ("bayesian", "hyperband", "random")
DEFAULT_MAX_TRIALS = 10
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Search:
    """The settings of `search`.

    Args:
        recipe: the task's settings, shared by every trial. Its `epochs` is the most that a model trains for.
        max_trials: a cap on the trials, including Hyperband's promotions. None is 10, or all of
            Hyperband's brackets.
    """

    recipe: Any = field(default_factory=trial_recipe)
    space: SearchSpace = field(default_factory=SearchSpace)
    tuner: str = "bayesian"
    max_trials: int | None = None

    def __post_init__(self) -> None:
        check_choice("tuner", self.tuner, TUNERS)
        if self.max_trials is not None:
            check_integer("max_trials", self.max_trials, high=MAX_TRIALS)


def hypermodel_for(search: Search) -> TaskHyperModel:
    return DilatedDenseNetHyperModel(search.recipe, **search.space.candidates())


def search_identity(search: Search, hypermodel: TaskHyperModel) -> dict[str, Any]:
    """What run.json holds. It lacks `max_trials`, which may be raised later."""
    recipe = hypermodel.task.identity()
    digest = recipe.pop("data_sha256")
    return {
        "recipe": recipe,
        "space": search.space.candidates(),
        "tuner": search.tuner,
        "data_sha256": digest,
    }


def stored_hypermodel(folder: Path) -> TaskHyperModel:
    """The HyperModel of the search in a folder, for its workers and trials."""
    stored = read_settings(folder, "tune")
    hypermodel = hypermodel_for(Search(stored_recipe(stored["recipe"]), SearchSpace(**stored["space"])))
    if hypermodel.task.data_digest != stored["data_sha256"]:
        raise InputError(f"The data of the search in {folder} is different here. Copy the chief's.")
    return hypermodel
