"""`keras-densenet train`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from apps.options import Precision, Preset, RunFolder, Seed, TrainScenes, given
from apps.runtime import new_run_folder, running
from apps.terminal import say, show_accuracy


def train(
    preset: Preset = None,
    model: Annotated[
        Literal["dilated-densenet", "densenet"],
        Option(help="densenet is the same network with dilation base 1."),
    ] = "dilated-densenet",
    epochs: Annotated[int | None, Option(help="Passes over the training scenes.")] = None,
    seed: Seed = 0,
    out: RunFolder = None,
    hyperparameters: Annotated[
        Path | None, Option(help="A best.json from `tune`. Other options override it.")
    ] = None,
    train_scenes: TrainScenes = None,
    batch_size: Annotated[int | None, Option(help="Scenes in a step.")] = None,
    learning_rate: Annotated[float | None, Option(help="The schedule's peak.")] = None,
    growth_rate: Annotated[int | None, Option(help="Channels that each layer adds.")] = None,
    dilation_base: Annotated[int | None, Option(help="Layer i of a stage has the rate base ** i.")] = None,
    dropout: Annotated[float | None, Option(help="The rate after each convolution.")] = None,
    precision: Precision = None,
) -> None:
    """Train a model on Sort-of-CLEVR and test its best epoch. The preset fills in what you leave out."""
    if model == "densenet":
        if dilation_base not in (None, 1):
            raise BadParameter("--model densenet has dilation base 1, so leave out --dilation-base.")
        dilation_base = 1
    folder = out or new_run_folder("train")
    with running(resumable_in=folder):
        import sort_of_clevr as soc
        from apps.progress import TrainingProgress, progress_bar

        changes = given(
            preset=preset,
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

            changes = read_best(hyperparameters) | changes
        recipe = soc.recipe(**changes)
        with progress_bar() as bar:
            heading = f"Training {recipe.preset} on {recipe.train_scenes:,} scenes, in {folder}"
            results = soc.train(recipe, folder, [TrainingProgress(bar, heading)], verbose=0)
        show_accuracy("test", results["test"])
        say(f"That is epoch {results['best_epoch']}, the best on validation.")
        say(f"In {folder}: model.keras, metrics.json, curves.png, samples.png")
