"""A training run, from a recipe to a folder of results."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_densenet import training
from keras_densenet.training.checkpoints import Epoch, best_epoch
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.utils.files import save_model
from keras_densenet.utils.plots import draw_curves
from keras_densenet.utils.types import PathLike
from sort_of_clevr.accuracy import evaluate
from sort_of_clevr.questions import FAMILIES, families
from sort_of_clevr.recipes import Recipe
from sort_of_clevr.sheets import draw_answer_sheet

MONITOR = "val_relational"
SCORES = (*FAMILIES, "combined")


def fit(
    model: keras.Model, recipe: Recipe, data: Any = None, devices: Devices = ONE_DEVICE, **options: Any
) -> list[Epoch]:
    """Compile and train a model by a recipe, with one whole schedule over the epochs to be run.

    `data`, if given, replaces the recipe's training scenes. `options` go to `training.fit`.
    """
    options = {"epochs": recipe.epochs, "initial_epoch": 0, **options}
    if "validation_data" not in options:
        options["validation_data"] = recipe.split("validation").epoch(0)
    if data is None:
        scenes = recipe.split("train")
        options.setdefault("steps_per_epoch", scenes.steps)
    steps = (options.get("steps_per_epoch") or len(data)) * (options["epochs"] - options["initial_epoch"])
    return training.fit(
        model,
        partial(recipe.compile, steps=steps),
        lambda first: scenes.epochs_from(first, devices) if data is None else data,
        monitor=MONITOR,
        devices=devices,
        **options,
    )


def validation_scores(epoch: Epoch) -> dict[str, float]:
    return {name: epoch[f"val_{name}"] for name in SCORES if f"val_{name}" in epoch}


def train(
    recipe: Recipe,
    out: PathLike,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: int | str = "auto",
    devices: Devices = ONE_DEVICE,
) -> dict[str, Any]:
    """Train, test the best validation epoch and write the results. Returns what metrics.json holds.

    Called again with the same recipe and folder, it goes on from the last finished epoch.

    Args:
        devices: `keras_densenet.all_devices()`, to share each batch among them.
    """
    devices.check_batch_size(recipe.batch_size)
    model = recipe.build_model()  # Before the folder is made, since it may refuse the settings.
    return training.run(
        Path(out),
        "train",
        asdict(recipe) | {"data_sha256": recipe.data_digest},
        devices,
        lambda saved: fit(
            model, recipe, None, devices, checkpoints=saved, callbacks=callbacks, verbose=verbose
        ),
        partial(_report, Path(out), recipe, model),
    )


def _report(folder: Path, recipe: Recipe, model: keras.Model, history: list[Epoch]) -> dict[str, Any]:
    best, test = best_epoch(history, MONITOR), recipe.split("test").epoch(0)
    save_model(model, folder / "model.keras")
    draw_curves(folder / "curves.png", history, families(recipe.ternary), best["epoch"])
    draw_answer_sheet(folder / "samples.png", model, next(iter(test)))
    return {
        "test": evaluate(model, test),
        "validation": validation_scores(best),
        **training.summary(model, history, MONITOR, asdict(recipe)),
    }
