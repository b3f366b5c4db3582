"""What a finished run records about itself."""

import platform
import sys
from typing import Any

import keras

import keras_densenet
from keras_densenet.training.checkpoints import Epoch, best_epoch


def provenance() -> dict[str, Any]:
    """The backend and the versions that a result was obtained with."""
    backend = keras.backend.backend()
    versions = {
        "python": platform.python_version(),
        "keras-densenet": keras_densenet.__version__,
        "keras": keras.version(),
        backend: sys.modules[backend].__version__,
    }
    return {"backend": backend, "versions": versions}


def summary(
    model: keras.Model, history: list[Epoch], monitor: str, settings: dict[str, Any]
) -> dict[str, Any]:
    """The part of metrics.json that is the same for every kind of run."""
    return {
        "best_epoch": best_epoch(history, monitor)["epoch"],
        "parameters": model.count_params(),
        "training_seconds": sum(epoch["seconds"] for epoch in history),
        "seed": settings["seed"],
        **provenance(),
        "settings": settings,
        "history": history,
    }
