"""`keras-densenet finetune`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Context, Option

from apps import options
from apps.console import messages, results, show_class_scores, show_json, show_summary
from apps.options import table_options
from apps.runtime import new_run_folder, running
from apps.training import chosen_devices, leaving_job_on_failure, run_task


def finetune(
    context: Context,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A folder with a subfolder for each class, or with train/ and val/ of that kind; "
            "or a CSV file of image paths and labels.",
        ),
    ],
    out: options.RunFolder = None,
    dry_run: options.DryRun = False,
    as_json: options.DryRunJson = False,
    model: Annotated[
        Literal["densenet121", "densenet161", "densenet169", "densenet201", "densenet264"] | None,
        Option(help="The network."),
    ] = None,
    weights: options.Weights = None,
    assignments: options.Assignments = None,
    hyperparameters: options.Hyperparameters = None,
    show_settings: options.ShowSettings = False,
    image_size: options.AnyImageSize = None,
    resize: options.Resize = None,
    epochs: options.Epochs = None,
    head_epochs: Annotated[int | None, Option(help="The first epochs, in which the trunk is frozen.")] = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    validation_share: Annotated[
        float | None, Option(help="The fraction of each class held out, if DATA has no validation split.")
    ] = None,
    class_weights: Annotated[
        bool | None, Option("--class-weights", help="Weigh every class equally.")
    ] = None,
    augment: Annotated[bool | None, Option(help="Augment the training images.")] = None,
    flip: Annotated[bool | None, Option(help="Include horizontal flips in the augmentation.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    multi_label: options.MultiLabel = False,
    uncertain: options.Uncertain = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    image_folder: options.ImageFolder = None,
    distribute: options.Distribute = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Train a classifier on your own images, from ImageNet weights.

    To see the settings that you leave out, add --show-settings.
    """
    if as_json and not dry_run:
        raise BadParameter("--json goes with --dry-run.")
    folder = out or new_run_folder("finetune")
    with leaving_job_on_failure(coordinator), running(resumable_in=folder, needs_tensorflow=False):
        import keras_densenet as kd
        from apps import settings
        from keras_densenet.classifier.task import ClassifierTask

        stored = settings.from_file(kd.Finetuning, hyperparameters)
        finetuning = kd.Finetuning(**stored | settings.from_options(kd.Finetuning, context.params))
        if show_settings:
            return show_json(asdict(finetuning))
        devices = chosen_devices(context.params)
        task = ClassifierTask(data, finetuning, kd.Columns(**table_options(context.params)))
        if dry_run:
            return show_json(task.summary()) if as_json else show_summary(task.summary(), results)
        show_summary(task.for_folder(folder).summary(), messages)
        return run_task(task, folder, devices, show_class_scores)
