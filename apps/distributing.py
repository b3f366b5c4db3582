"""The options with which `train` and `finetune` use several devices."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Exit, Option

from apps.runtime import native_output_silenced
from apps.terminal import note

if TYPE_CHECKING:
    from keras_densenet.training.devices.base import Devices

PANEL = "Several devices and machines"

Distribute = Annotated[
    bool, Option("--distribute", help="Share each batch among all devices.", rich_help_panel=PANEL)
]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT", help="On JAX: where process 0 listens.", rich_help_panel=PANEL)
]
Processes = Annotated[int, Option(help="How many processes the job has.", rich_help_panel=PANEL)]
ProcessId = Annotated[
    int, Option(help="Which one this is. Process 0 writes the files.", rich_help_panel=PANEL)
]


def chosen_devices(distribute: bool, coordinator: str | None, processes: int, process_id: int) -> "Devices":
    from keras_densenet.training.devices import all_devices
    from keras_densenet.training.devices.base import ONE_DEVICE

    if not distribute:
        if (coordinator, processes, process_id) != (None, 1, 0):
            raise BadParameter("--coordinator, --processes and --process-id go with --distribute.")
        return ONE_DEVICE
    with native_output_silenced(1):  # Gloo announces each connection there.
        devices = all_devices(coordinator, processes, process_id)
    if devices.count == 1:
        note("There is only one device, so nothing is distributed.")
    else:
        where = f"; this is process {process_id} of {processes}" if processes > 1 else ""
        note(f"Sharing each batch among {devices.count} devices{where}.")
    return devices


@contextmanager
def leaving_job_on_failure(coordinator: str | None) -> Iterator[None]:
    """At a normal exit JAX waits for the other processes, and aborts if one does not come."""
    try:
        yield
    except Exit as stop:
        if coordinator:
            os._exit(stop.exit_code)
        raise
