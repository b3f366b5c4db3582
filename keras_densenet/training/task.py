"""The task: everything about a training problem that `run` needs to know."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import keras

from keras_densenet.data.loader import WHOLE, Shard

MAX_EPOCHS = 100_000
MAX_SEED = 2**32 - 1
PRECISIONS = ("float32", "mixed_bfloat16")


class Phase(NamedTuple):
    """Epochs that share an optimizer and a schedule. `name` is their subfolder of checkpoints.

    Args:
        stand_in: a cheaper model with the same trainable weights, which takes the steps on the task's own
            batches. Behind a frozen trunk, it is the head, and `batches` returns cached features.
        batches, validate: in place of the task's own.
    """

    name: str
    epochs: range
    learning_rate: float
    frozen: Sequence[keras.Layer] = ()
    stand_in: keras.Model | None = None
    batches: Callable[..., Any] | None = None
    validate: Callable[[keras.Model], dict[str, float]] | None = None


class Task(ABC):
    """A model, its data and its scores. Constructing a task may read data, but writes nothing.

    Attributes:
        kind: the name that run.json stores.
        data_settings: the settings that decide the validation data, which a search must not vary.
        settings: a frozen dataclass, with `seed`, `precision`, `epochs`, `batch_size` and `learning_rate`.
        score: the validation score whose highest value picks the best epoch and the best trial.
        curves: the metrics that curves.png shows beside the loss.
    """

    kind: ClassVar[str]
    data_settings: ClassVar[Sequence[str]] = ()
    settings: Any
    score: str
    curves: Sequence[str]

    @property
    def data_digest(self) -> str | None:
        """A hash of the data, so that a run cannot resume on other data."""
        return None

    def identity(self) -> dict[str, Any]:
        """What must be equal for a run to resume."""
        return asdict(self.settings) | {"data_sha256": self.data_digest}

    def with_settings(self, **changes: Any) -> Self:
        """The task on the same data, with other settings of the model or the optimizer."""
        task = copy.copy(self)
        task.settings = replace(self.settings, **changes)
        return task

    def hyperparameters(self) -> dict[str, Any]:
        """The settings that a search passes on in best.json, beside those that it searched."""
        return {}

    def describe(self) -> str:
        """What is trained on what, for messages."""
        return self.kind

    def for_folder(self, folder: Path) -> Self:
        """This task, or a copy that is adapted to resume the run in `folder`, as with its old splits."""
        return self

    def migrated(self, stored: dict[str, Any]) -> Self:
        """This task, with the defaults of the earlier release that began a run with the `stored` settings."""
        return self

    def start(self, folder: Path) -> None:  # noqa: B027
        """Write what the task needs to know when it resumes."""

    def check(self, folder: Path) -> None:  # noqa: B027
        """Raise if the task cannot train in `folder`."""

    def build_model(self) -> keras.Model:
        """The model, in the settings' precision. This seeds Keras globally."""
        keras.utils.set_random_seed(self.settings.seed)
        policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.settings.precision)
        try:
            return self.network()
        finally:
            keras.config.set_dtype_policy(policy)

    def phases(self, model: keras.Model, shard: Shard = WHOLE) -> list[Phase]:
        return [Phase("", range(self.settings.epochs), self.settings.learning_rate)]

    def finish(self, model: keras.Model) -> None:  # noqa: B027
        """Complete the best epoch's model before it is saved, without the test split."""

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.training_examples / self.settings.batch_size)

    @property
    @abstractmethod
    def training_examples(self) -> int: ...

    @abstractmethod
    def network(self) -> keras.Model:
        """A new functional model."""

    @abstractmethod
    def compile(self, model: keras.Model, learning_rate: float, steps: int) -> None:
        """Give the model a new optimizer, whose schedule peaks at `learning_rate` and lasts `steps`."""

    @abstractmethod
    def batches(self, first_epoch: int, shard: Shard) -> Any:
        """Endless data for `model.fit`. An epoch's batches depend only on its number and the seed."""

    @abstractmethod
    def validate(self, model: keras.Model) -> dict[str, float]:
        """The loss and the scores on the validation split."""

    @abstractmethod
    def report(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        """Test the trained model and draw its pictures. Returns entries for metrics.json."""
