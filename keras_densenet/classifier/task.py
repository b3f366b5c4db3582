"""A fine-tuning run, from image files to a folder of results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_densenet import training
from keras_densenet.classifier.metrics import predict, score
from keras_densenet.classifier.objective import Objective
from keras_densenet.classifier.plots import draw_confusion
from keras_densenet.classifier.settings import Finetuning
from keras_densenet.data.dataset import Listing
from keras_densenet.data.loader import Batches
from keras_densenet.data.sources import check_readable, read_listing
from keras_densenet.data.tables import Columns
from keras_densenet.errors import InputError
from keras_densenet.training.checkpoints import Epoch, best_epoch
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.utils.files import save_model
from keras_densenet.utils.plots import draw_curves
from keras_densenet.utils.types import PathLike

WARMUP_SHARE = 0.1
WEIGHT_DECAY = 0.01


def finetune(
    data: PathLike,
    out: PathLike,
    *,
    columns: Columns | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    announce: Callable[[str], None] = lambda message: None,
    verbose: int | str = "auto",
    devices: Devices = ONE_DEVICE,
    **settings: Any,
) -> dict[str, Any]:
    """Train a classifier on a folder or a CSV file, and write the results. Returns what metrics.json holds.

    Called again with the same images, settings and folder, it goes on from the last finished epoch.

    Args:
        columns: how to read a CSV file, where its content leaves that open.
        announce: told what is about to be trained.
        devices: `keras_densenet.all_devices()`, to share each batch among them.
        settings: fields of `Finetuning`, such as `image_size` or `weights`.
    """
    plan, folder, listing = Finetuning(**settings), Path(out), read_listing(data, columns)
    if folder.resolve().is_relative_to(listing.source.resolve()):
        raise InputError(
            f"{folder} lies inside {data}, where it would count as a class. Name a folder outside."
        )
    listing.check_classes()
    listing = listing.with_validation(plan.validation_share, plan.seed)
    devices.check_batch_size(plan.batch_size)
    if not training.is_finished(folder):
        check_readable([each for examples in listing.splits.values() for each in examples], plan.image_size)
    model = plan.build_model(listing.classes, listing.multi_label)
    objective = Objective(listing, plan.class_weights)

    def train(checkpoints: Path) -> list[Epoch]:
        sizes = ", ".join(f"{len(examples):,} {split}" for split, examples in listing.splits.items())
        announce(f"Training {plan.model} on {len(listing.classes):,} classes in {folder}. Images: {sizes}")
        batches = Batches(listing.splits["train"], listing.classes, plan, devices)
        options = {"callbacks": callbacks, "verbose": verbose, "devices": devices}
        return _fit(model, plan, batches, objective, checkpoints, **options)

    identity = asdict(plan) | {"data_sha256": listing.digest()}
    report = partial(_report, folder, plan, listing, model, objective)
    return training.run(folder, "finetune", identity, devices, train, report)


def _fit(
    model: keras.Model,
    plan: Finetuning,
    batches: Batches,
    objective: Objective,
    checkpoints: Path,
    **options: Any,
) -> list[Epoch]:
    """Each phase starts from the best epoch so far, and the best of all is left in the model."""
    history: list[Epoch] = []
    for phase, epochs, rate in plan.phases():
        for layer in model.layers[:-1]:
            layer.trainable = phase == "all"
        before = model.get_weights()
        history += training.fit(
            model,
            partial(_compile, objective=objective, rate=rate, steps=len(epochs) * batches.steps),
            batches.epochs_from,
            initial_epoch=epochs.start,
            epochs=epochs.stop,
            steps_per_epoch=batches.steps,
            monitor=objective.monitor,
            validate=objective.validate,
            checkpoints=checkpoints / phase,
            **options,
        )
        if best_epoch(history, objective.monitor)["epoch"] <= epochs.start:
            model.set_weights(before)
    for layer in model.layers:
        layer.trainable = True
    return history


def _compile(model: keras.Model, objective: Objective, rate: float, steps: int) -> None:
    schedule = training.warmup_cosine(rate, 0, steps, WARMUP_SHARE)
    optimizer = training.decaying_kernels_only(
        keras.optimizers.Adam(schedule, weight_decay=WEIGHT_DECAY), model
    )
    model.compile(optimizer, objective.loss, metrics=[objective.metric()])


def _report(
    folder: Path,
    plan: Finetuning,
    listing: Listing,
    model: keras.Model,
    objective: Objective,
    history: list[Epoch],
) -> dict[str, Any]:
    best = best_epoch(history, objective.monitor)["epoch"]
    save_model(model, folder / "model.keras")
    draw_curves(folder / "curves.png", history, [objective.accuracy], best)
    scored = [split for split in ("validation", "test") if split in listing.splits]
    scores: dict[str, Any] = {split: score(model, *predict(model, listing.splits[split])) for split in scored}
    draw_confusion(folder / "confusion.png", scores[scored[-1]], f"The {scored[-1]} images")
    return {
        **scores,
        "labels": listing.classes,
        "multi_label": listing.multi_label,
        "training_images": len(listing.splits["train"]),
        **training.summary(model, history, objective.monitor, asdict(plan)),
    }
