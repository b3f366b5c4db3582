"""`keras-densenet train`."""

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Context, Option

from apps import options
from apps.console import show_accuracy, show_json
from apps.runtime import new_run_folder, running
from apps.training import chosen_devices, leaving_job_on_failure, run_task


def train(
    context: Context,
    out: options.RunFolder = None,
    preset: options.Preset = None,
    model: Annotated[
        Literal["dilated-densenet", "densenet", "cnn-mlp", "cnn-rn"] | None,
        Option(help="densenet has dilation base 1. The last two are the paper's baselines."),
    ] = None,
    assignments: options.Assignments = None,
    hyperparameters: options.Hyperparameters = None,
    show_settings: options.ShowSettings = False,
    data: options.DataFile = None,
    ternary: options.Ternary = None,
    image_size: options.ImageSize = None,
    train_scenes: options.TrainScenes = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    growth_rate: Annotated[int | None, Option(help="The channels that each layer adds.")] = None,
    dilation_base: Annotated[
        int | None, Option(help="Layer i of a stage has the dilation rate base ** i.")
    ] = None,
    dropout: Annotated[float | None, Option(help="The dropout rate after each convolution.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    distribute: options.Distribute = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Train a model on Sort-of-CLEVR and test its best epoch.

    The preset decides every setting that you leave out. To see them, add --show-settings.
    """
    folder = out or new_run_folder("train")
    with leaving_job_on_failure(coordinator), running(resumable_in=folder):
        import sort_of_clevr as soc
        from apps import settings

        stored = settings.from_file(soc.Recipe, hyperparameters)
        changes = settings.from_options(soc.Recipe, context.params)
        if changes.get("model") == "densenet":  # The undilated control of a search's winner.
            stored.pop("dilation_base", None)
        recipe = soc.recipe(**stored | changes)
        settings.check_all_used(recipe.unused_settings())
        if show_settings:
            return show_json(asdict(recipe))
        devices = chosen_devices(context.params)
        return run_task(soc.SortOfClevrTask(recipe).for_folder(folder), folder, devices, show_accuracy)
