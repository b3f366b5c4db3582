"""`keras-densenet train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from apps.distributing import (
    Coordinator,
    Distribute,
    Processes,
    ProcessId,
    chosen_devices,
    leaving_job_on_failure,
)
from apps.options import DataFile, ImageSize, Precision, Preset, RunFolder, Seed, Ternary, TrainScenes, given
from apps.runtime import new_run_folder, running
from apps.terminal import note, say, show_accuracy

if TYPE_CHECKING:
    from sort_of_clevr import Recipe


def note_missing_symmetries(recipe: "Recipe") -> None:
    from sort_of_clevr.presets import PRESETS

    if PRESETS[recipe.preset].augment and not recipe.augment:
        note(f"{recipe.data} has no scenes that match its images, so there is no symmetry augmentation.")


def train(
    preset: Preset = None,
    model: Annotated[
        Literal["dilated-densenet", "densenet", "cnn-mlp", "cnn-rn"],
        Option(help="densenet has dilation base 1. The other two are the paper's baselines."),
    ] = "dilated-densenet",
    epochs: Annotated[int | None, Option(help="Passes over the training scenes.")] = None,
    seed: Seed = 0,
    out: RunFolder = None,
    hyperparameters: Annotated[
        Path | None, Option(help="A best.json from `tune`. Other options override it.")
    ] = None,
    data: DataFile = None,
    ternary: Ternary = None,
    image_size: ImageSize = None,
    train_scenes: TrainScenes = None,
    batch_size: Annotated[int | None, Option(help="Scenes in a step.")] = None,
    learning_rate: Annotated[float | None, Option(help="The schedule's peak.")] = None,
    growth_rate: Annotated[int | None, Option(help="Channels that each layer adds.")] = None,
    dilation_base: Annotated[int | None, Option(help="Layer i of a stage has the rate base ** i.")] = None,
    dropout: Annotated[float | None, Option(help="The rate after each convolution.")] = None,
    precision: Precision = None,
    distribute: Distribute = False,
    coordinator: Coordinator = None,
    processes: Processes = 1,
    process_id: ProcessId = 0,
) -> None:
    """Train a model on Sort-of-CLEVR and test its best epoch. The preset fills in what you leave out."""
    folder = out or new_run_folder("train")
    with leaving_job_on_failure(coordinator), running(resumable_in=folder):
        import sort_of_clevr as soc
        from apps.progress import TrainingProgress, progress_bar

        devices = chosen_devices(distribute, coordinator, processes, process_id)
        changes = given(
            preset=preset,
            model=model,
            data=data,
            ternary=ternary,
            image_size=image_size,
            seed=seed,
            epochs=epochs,
            train_scenes=train_scenes,
            batch_size=batch_size,
            learning_rate=learning_rate,
            growth_rate=growth_rate,
            dilation_base=dilation_base,
            dropout=dropout,
            precision=precision,
        )
        if hyperparameters:
            from tuning import read_best

            tuned = read_best(hyperparameters) | ({"dilation_base": 1} if model == "densenet" else {})
            changes = tuned | changes
        recipe = soc.recipe(**changes)
        note_missing_symmetries(recipe)
        with progress_bar() as bar:
            heading = f"Training {recipe.preset} {model} on {recipe.train_scenes:,} scenes, in {folder}"
            progress = TrainingProgress(bar, recipe.epochs, heading)
            results = soc.train(recipe, folder, [progress], verbose=0, devices=devices)
        if not devices.leads:
            return
        show_accuracy("test", results["test"])
        say(f"That is epoch {results['best_epoch']}, the best on validation.")
        say(f"In {folder}: model.keras, metrics.json, curves.png, samples.png")
