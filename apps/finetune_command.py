"""`keras-densenet finetune`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from apps.distributing import (
    Coordinator,
    Distribute,
    Processes,
    ProcessId,
    chosen_devices,
    leaving_job_on_failure,
)
from apps.options import ImageFolder, LabelColumns, LabelSeparator, Precision, RunFolder, given
from apps.runtime import new_run_folder, running
from apps.terminal import note, say, show_class_scores


def finetune(
    data: Annotated[
        Path,
        Argument(
            help="A folder with a subfolder for each class, or with train/ and val/ of that kind; "
            "or a CSV file of image paths and labels."
        ),
    ],
    out: RunFolder = None,
    model: Annotated[
        Literal["densenet121", "densenet161", "densenet169", "densenet201", "densenet264"],
        Option(help="The network."),
    ] = "densenet121",
    weights: Annotated[
        str, Option(help="imagenet, a Hugging Face name, a file, or none to train from scratch.")
    ] = "imagenet",
    image_size: Annotated[int | None, Option(help="The side that images get.", show_default="224")] = None,
    epochs: Annotated[int | None, Option(help="All passes over the images.", show_default="8")] = None,
    head_epochs: Annotated[
        int | None, Option(help="The first passes, with the trunk frozen.", show_default="1")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Images in a step.", show_default="32")] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak for the whole network.", show_default="0.0005")
    ] = None,
    validation_share: Annotated[
        float | None, Option(help="Of each class, if DATA has no validation split.", show_default="0.1")
    ] = None,
    class_weights: Annotated[bool, Option("--class-weights", help="Weigh rare classes up.")] = False,
    augment: Annotated[bool, Option(help="Train on random crops.")] = True,
    flip: Annotated[bool, Option(help="Mirror half of those crops.")] = True,
    precision: Precision = None,
    seed: Annotated[int, Option(help="Decides the validation split and every other random choice.")] = 0,
    label_column: LabelColumns = None,
    label_separator: LabelSeparator = None,
    image_folder: ImageFolder = None,
    distribute: Distribute = False,
    coordinator: Coordinator = None,
    processes: Processes = 1,
    process_id: ProcessId = 0,
) -> None:
    """Train a classifier on your own images, from ImageNet weights."""
    folder = out or new_run_folder("finetune")
    settings = given(
        model=model,
        image_size=image_size,
        epochs=epochs,
        head_epochs=head_epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        validation_share=validation_share,
        class_weights=class_weights,
        augment=augment,
        flip=flip,
        precision=precision,
        seed=seed,
    )
    with leaving_job_on_failure(coordinator), running(resumable_in=folder, needs_tensorflow=False):
        import keras_densenet as kd
        from apps.progress import TrainingProgress, progress_bar

        devices = chosen_devices(distribute, coordinator, processes, process_id)
        with progress_bar() as bar:
            results = kd.finetune(
                data,
                folder,
                columns=kd.Columns(label_column or (), label_separator, image_folder),
                callbacks=[TrainingProgress(bar, epochs or kd.Finetuning.epochs)],
                announce=note,
                verbose=0,
                devices=devices,
                weights=None if weights.lower() == "none" else weights,
                **settings,
            )
        if not devices.leads:
            return
        split = "test" if "test" in results else "validation"
        show_class_scores(split, results[split])
        say(f"That is epoch {results['best_epoch']}, the best on validation.")
        say(f"In {folder}: model.keras, metrics.json, curves.png, confusion.png")
