"""The settings of a search, and the task that they stand for."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import keras_densenet as kd
from keras_densenet.classifier.task import ClassifierTask
from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.questions.task import QuestionsTask
from keras_densenet.training.folders import read_settings
from keras_densenet.utils.types import PathLike
from tuning.default_task import stored_recipe, task_for_recipe, trial_recipe
from tuning.hypermodel import TaskHyperModel
from tuning.space import PRETRAINED_SPACE, SearchSpace

TUNERS = ("bayesian", "hyperband", "random")
DEFAULT_MAX_TRIALS = 10
MAX_TRIALS = 10_000
# For each kind of settings that goes with a user's own data, its task.
OWN_DATA_TASKS: dict[type, Any] = {kd.Finetuning: ClassifierTask, kd.QuestionTraining: QuestionsTask}


@dataclass(frozen=True)
class Search:
    """The settings of `search`.

    Args:
        recipe: the settings that every trial shares: the default task's, or for data of your own a
            `kd.Finetuning` or a `kd.QuestionTraining`. Its `epochs` is the most that a model trains for.
        space: by default, growth rate, dilation base and dropout; for a classifier from pretrained
            weights, learning rate and dropout.
        max_trials: a cap on the trials, including Hyperband's promotions. None is 10, or all of
            Hyperband's brackets.
        data, columns: as for `kd.finetune` or `kd.train_on_questions`.
    """

    recipe: Any = field(default_factory=trial_recipe)
    space: Any = None
    tuner: str = "bayesian"
    max_trials: int | None = None
    data: PathLike | None = None
    columns: kd.Columns | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", self.space or default_space(self.recipe))
        check_choice("tuner", self.tuner, TUNERS)
        if self.max_trials is not None:
            check_integer("max_trials", self.max_trials, high=MAX_TRIALS)
        if (type(self.recipe) in OWN_DATA_TASKS) != (self.data is not None):
            raise InputError(
                "A search takes `data` together with a Finetuning or a QuestionTraining, and not otherwise."
            )
        if self.tuner == "hyperband" and isinstance(self.recipe, kd.Finetuning):
            # Its first round is one epoch, in which a frozen trunk would make all trials alike.
            if self.recipe.head_epochs:
                raise InputError(
                    "Hyperband trains the whole network from the first epoch. Leave out head_epochs."
                )
            object.__setattr__(self, "recipe", replace(self.recipe, head_epochs=0))
        if self.tuner == "hyperband" and "epochs" in self.space.candidates():
            raise InputError("Hyperband chooses the epochs itself, so they cannot be searched.")


def default_space(recipe: Any) -> SearchSpace:
    return PRETRAINED_SPACE if isinstance(recipe, kd.Finetuning) and recipe.weights else SearchSpace()


def hypermodel_for(search: Search) -> TaskHyperModel:
    task = (
        task_for_recipe(search.recipe)
        if search.data is None
        else OWN_DATA_TASKS[type(search.recipe)](search.data, search.recipe, search.columns)
    )
    return TaskHyperModel(task, search.space)


def search_identity(search: Search, hypermodel: TaskHyperModel) -> dict[str, Any]:
    """What run.json holds. It lacks `max_trials`, which may be raised later."""
    recipe = hypermodel.task.identity()
    identity = {
        "data_sha256": recipe.pop("data_sha256"),
        "recipe": recipe,
        "space": search.space.as_json(),
        "tuner": search.tuner,
    }
    if search.data is None:
        return identity
    columns = asdict(search.columns or kd.Columns())
    columns["image_folder"] = columns["image_folder"] and str(Path(columns["image_folder"]).absolute())
    kind = "questions" if isinstance(search.recipe, kd.QuestionTraining) else "images"
    return identity | {kind: str(Path(search.data).absolute()), "columns": columns}


def stored_hypermodel(folder: Path) -> TaskHyperModel:
    """The HyperModel of the search in a folder, for its workers and trials."""
    stored = read_settings(folder, "tune")
    space = SearchSpace.of(stored["space"])
    if data := stored.get("images") or stored.get("questions"):
        recipe = (kd.Finetuning if "images" in stored else kd.QuestionTraining)(**stored["recipe"])
        search = Search(recipe, space, data=data, columns=kd.Columns(**stored["columns"]))
    else:
        search = Search(stored_recipe(stored["recipe"]), space)
    hypermodel = hypermodel_for(search)
    if hypermodel.task.data_digest != stored["data_sha256"]:
        raise InputError(f"The data of the search in {folder} is different here. Copy the chief's.")
    return hypermodel
