"""A whole run's progress, with the time left."""

import time
from datetime import timedelta
from typing import Any

import keras
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from apps.console import messages, note

SCORES = {
    "non_relational": "non-rel",
    "relational": "rel",
    "ternary": "ternary",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "mean_auc": "AUC",
}


def progress_bar() -> Progress:
    """A bar that shows on a terminal only."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=messages,
        transient=True,
        disable=not messages.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=120,
    )


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class TrainingProgress(keras.callbacks.Callback):
    """Moves a bar with each step, and prints a line for each epoch. A run may be several calls of `fit`."""

    def __init__(self, bar: Progress, epochs: int, heading: str | None = None) -> None:
        super().__init__()
        self._bar = bar
        self._epochs = epochs
        self._heading = heading
        self._epoch = -1

    def on_train_begin(self, logs: Any = None) -> None:
        if self._heading:
            note(self._heading)
        self._heading = None
        self._task = self._bar.add_task("compiling", total=self._epochs * self.params["steps"])
        self._placed = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch != self._epoch + 1:
            note(f"Resuming after epoch {epoch}.")
        self._epoch, self._began = epoch, time.monotonic()
        if not self._placed:
            self._bar.reset(self._task, completed=epoch * self.params["steps"])
            self._placed = True

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update(self._task, advance=1, description=f"{self._name()}  {_scores(logs, '')}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        left = (time.monotonic() - self._began) * (self._epochs - epoch - 1)
        validated = f"  validation {scores}" if (scores := _scores(logs, "val_")) else ""
        note(f"{self._name()}  loss {logs['loss']:.3f}{validated}  {clock(left)} left")

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.remove_task(self._task)

    def _name(self) -> str:
        return f"epoch {self._epoch + 1}/{self._epochs}"


def _scores(logs: dict[str, float], prefix: str) -> str:
    return " ".join(
        f"{short} {logs[prefix + name]:.1%}" for name, short in SCORES.items() if prefix + name in logs
    )
