"""The course of every run: claim a folder, train or go on, write the results."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from keras_densenet.errors import InputError
from keras_densenet.training.checkpoints import Epoch
from keras_densenet.training.devices.base import Devices
from keras_densenet.training.folders import CHECKPOINTS, claim_folder, differences
from keras_densenet.utils.files import read_json, write_json

RESULTS = "metrics.json"


def is_finished(folder: Path) -> bool:
    """metrics.json is written last, so it marks a finished run."""
    return (folder / RESULTS).exists()


def read_results(folder: Path) -> dict[str, Any]:
    results = read_json(folder / RESULTS)
    if not isinstance(results, dict) or not results.keys() >= {"validation", "best_epoch", "settings"}:
        raise InputError(f"{folder / RESULTS} is not a run's results. Restore it, or name another folder.")
    return results


def run(
    folder: Path,
    kind: str,
    settings: dict[str, Any],
    devices: Devices,
    train: Callable[[Path], list[Epoch]],
    report: Callable[[list[Epoch]], dict[str, Any]],
) -> dict[str, Any]:
    """Returns what metrics.json holds. Of several processes, only the leader touches the folder.

    Args:
        train: trains, given a folder for checkpoints.
        report: writes the model and its pictures, given the history, and returns the results.
    """
    with devices.reporting_lost_processes():
        if unequal := differences(devices.from_leader(settings), settings):
            raise InputError(f"Process 0 has other settings ({unequal}). Give every process the same.")
        with claim_folder(folder, kind, settings) if devices.leads else nullcontext():
            if not devices.from_leader(is_finished(folder)):
                history = train(folder / CHECKPOINTS)
                if devices.leads:
                    write_json(folder / RESULTS, report(history))
            if not devices.leads:
                return devices.from_leader(None)
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            return devices.from_leader(read_results(folder))
