"""Training for every task: `run` takes a `Task` through `fit` to a folder of results."""

from keras_densenet.training.loop import fit
from keras_densenet.training.runner import run
from keras_densenet.training.task import Phase, Task

__all__ = ["Phase", "Task", "fit", "run"]
