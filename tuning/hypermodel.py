"""Any task as a keras-tuner HyperModel."""

import tempfile
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_densenet.errors import InputError
from keras_densenet.training import Task, run
from tuning.space import Range, SearchSpace, decoded


class TaskHyperModel(keras_tuner.HyperModel):
    """Searches a space of a task's settings, with any keras-tuner tuner. Each trial is an ordinary run.

    `tuner.search()` needs no arguments, since the task has the data. It also takes a training
    dataset, `validation_data`, `epochs` and the other arguments of `model.fit`.
    """

    def __init__(self, task: Task, space: SearchSpace, name: str | None = None) -> None:
        super().__init__(name=name)
        self.task, self.space = task, space
        for setting, values in space.candidates().items():
            if setting in task.data_settings or setting not in asdict(task.settings):
                raise InputError(
                    f"{setting} cannot be searched: it is no setting, or it changes the validation data."
                )
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                task.with_settings(**{setting: value})  # Refuses an impossible candidate before any trial.

    @property
    def objective(self) -> keras_tuner.Objective:
        return keras_tuner.Objective(f"val_{self.task.score}", "max")

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self.space.declare(hp, self.task.settings)

    def task_for(self, hp: keras_tuner.HyperParameters, epochs: int | None = None) -> Task:
        self.declare_hyperparameters(hp)
        values = {name: decoded(hp.get(name)) for name in self.space.candidates()}
        return self.task.with_settings(**values | ({"epochs": epochs} if epochs else {}))

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        task = self.task_for(hp)
        model = task.build_model()
        task.compile(model, task.phases(model)[-1].learning_rate, task.settings.epochs * task.steps_per_epoch)
        return model

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Any = None,
        *,
        epochs: int | None = None,
        out: Path | None = None,
        **options: Any,
    ) -> keras.callbacks.History:
        """Train through `keras_densenet.training.run`, in the folder `out` or else in a temporary one.

        A Hyperband promotion arrives with its weights and an `initial_epoch`. It gets a new warm-up
        and decay over its own epochs, so that every round is scored at the end of a schedule.
        """
        with nullcontext(out) if out else tempfile.TemporaryDirectory() as folder:
            results = run(self.task_for(hp, epochs), folder, model=model, test=False, x=x, **options)
        history = keras.callbacks.History()
        history.set_model(model)
        history.on_train_begin()
        for epoch in results["history"]:
            history.on_epoch_end(epoch.pop("epoch") - 1, epoch)
        return history
