"""What `train` and `finetune` share: choosing devices, and running a task under a progress bar."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Exit

from apps.console import note, say, show_contents
from apps.options import given
from apps.runtime import native_output_silenced

if TYPE_CHECKING:
    from keras_densenet.training import Task
    from keras_densenet.training.devices import Devices


def chosen_devices(options: Mapping[str, Any]) -> Devices:
    from keras_densenet.training.devices import ONE_DEVICE, all_devices

    job = given(**{name: options[name] for name in ("coordinator", "processes", "process_id")})
    if not options["distribute"]:
        if job.items() - {("processes", 1), ("process_id", 0)}:
            raise BadParameter("--coordinator, --processes and --process-id go with --distribute.")
        return ONE_DEVICE
    with native_output_silenced(1):  # Gloo announces each connection there.
        devices = all_devices(**job)
    if devices.count == 1:
        note("There is only one device, so nothing is distributed.")
    else:
        where = f"; this is process {devices.process} of {devices.processes}" if devices.processes > 1 else ""
        note(f"Splitting each batch among {devices.count} devices{where}.")
    return devices


def run_task(task: Task, folder: Path, devices: Devices, show_scores: Callable[[str, Any], None]) -> None:
    from apps.progress import TrainingProgress, progress_bar
    from keras_densenet.training import run

    with progress_bar() as bar:
        progress = TrainingProgress(bar, task.settings.epochs, f"Training {task.describe()}, in {folder}")
        results = run(task, folder, devices=devices, callbacks=[progress], verbose=0)
    if devices.is_chief:
        split = "test" if "test" in results else "validation"
        show_scores(split, results[split])
        say(f"That is epoch {results['best_epoch']}, the best on validation.")
        show_contents(folder)


@contextmanager
def leaving_job_on_failure(coordinator: str | None) -> Iterator[None]:
    """At a normal exit JAX waits for the other processes, and aborts if one does not come."""
    try:
        yield
    except Exit as stop:
        if coordinator:
            os._exit(stop.exit_code)
        raise
