"""TensorBoard logs. Keras's own callback needs TensorFlow, which a run on JAX or torch may lack."""

import time
from pathlib import Path
from typing import Any

import keras
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_densenet.utils.files import writing_to


class TensorBoardLog(keras.callbacks.Callback):
    """Logs each epoch's metrics, in the layout of `keras.callbacks.TensorBoard`, and the run's settings."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__()
        self._folder = folder
        self._settings = {
            name: each if isinstance(each, int | float) else str(each) for name, each in settings.items()
        }
        self._name = f"events.out.tfevents.{time.time_ns()}"

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not (self._folder / self._name).exists():
            self._append(self._folder, 0, hparams_pb(self._settings, trial_id=str(self._folder)))
        for name, value in logs.items():
            scalar = Summary.Value(tag=f"epoch_{name.removeprefix('val_')}", simple_value=value)
            split = "validation" if name.startswith("val_") else "train"
            self._append(self._folder / split, epoch, Summary(value=[scalar]))

    def _append(self, folder: Path, step: int, summary: Summary) -> None:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / self._name).open("ab") as file:
                RecordWriter(file).write(
                    Event(wall_time=time.time(), step=step, summary=summary).SerializeToString()
                )
