"""Everything that decides a search, and where it keeps its files."""

from dataclasses import dataclass, field
from pathlib import Path

import sort_of_clevr as soc
from keras_densenet.errors import check_choice, check_integer
from keras_densenet.training import read_settings
from tuning.hypermodel import DilatedDenseNetHyperModel
from tuning.space import SearchSpace

TUNERS = ("bayesian", "hyperband", "random")
DEFAULT_MAX_TRIALS = 10
MAX_TRIALS = 10_000
# A trial is a short run: these replace the preset's own.
TRIAL_BUDGET = {"epochs": 4, "train_scenes": 2450}


@dataclass(frozen=True)
class Search:
    """A search's settings.

    Args:
        recipe: what every trial shares. Its `epochs` is the most that a model is trained for.
        max_trials: a cap on the trials, Hyperband's promotions included. None is 10, or all of
            Hyperband's brackets.
    """

    recipe: soc.Recipe = field(default_factory=lambda: soc.recipe("quick", **TRIAL_BUDGET))
    space: SearchSpace = field(default_factory=SearchSpace)
    tuner: str = "bayesian"
    max_trials: int | None = None

    def __post_init__(self) -> None:
        check_choice("tuner", self.tuner, TUNERS)
        if self.max_trials is not None:
            check_integer("max_trials", self.max_trials, high=MAX_TRIALS)

    @classmethod
    def stored_in(cls, folder: Path) -> "Search":
        """A search's settings but for `max_trials`, which may change and which only its chief knows."""
        settings = read_settings(folder, "tune")
        return cls(soc.Recipe(**settings["recipe"]), SearchSpace(**settings["space"]), settings["tuner"])

    def hypermodel(self) -> DilatedDenseNetHyperModel:
        return DilatedDenseNetHyperModel(self.recipe, **self.space.candidates())


def trial_folder(folder: Path, trial_id: str) -> Path:
    return folder / "trials" / str(int(trial_id))
