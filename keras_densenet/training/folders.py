"""Run folders. A folder belongs to the run whose settings its run.json holds."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from keras_densenet.errors import InputError
from keras_densenet.training.checkpoints import INDEX
from keras_densenet.utils.files import PARTIAL_PREFIX, read_json, write_json, writing_to

FORMAT = 1
MANIFEST = "run.json"
LOCK = ".lock"
CHECKPOINTS = "checkpoints"
IMAGE_LIST = "images.json"
IGNORED_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


@contextmanager
def claim_folder(folder: Path, kind: str, settings: dict[str, Any]) -> Iterator[None]:
    """Lock a folder that is new, empty or this run's own. Any other is refused, untouched."""
    _check_ours(folder, kind, settings)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).touch()  # filelock would take a folder that it cannot write to for a locked one.
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is running in {folder}. Wait for it, or name another folder."
        ) from None
    with lock:
        _check_ours(folder, kind, settings)  # Another run may have come and gone before the lock.
        remove_partial_files(folder)
        _free_if_unused(folder)
        write_manifest(folder, kind, settings)
        try:
            yield
        except BaseException:
            remove_partial_files(folder)
            _free_if_unused(folder)
            raise


def remove_partial_files(folder: Path) -> None:
    """Remove what a killed process was writing."""
    for abandoned in list(folder.rglob(f"{PARTIAL_PREFIX}*")):
        shutil.rmtree(abandoned, ignore_errors=True)


def is_unused(folder: Path) -> bool:
    """Whether a run has begun here, and has not finished an epoch."""
    contents = _contents(folder)
    return (
        MANIFEST in contents
        and contents <= {MANIFEST, IMAGE_LIST, CHECKPOINTS}
        and not any((folder / CHECKPOINTS).rglob(INDEX))
    )


def has_begun(folder: Path) -> bool:
    """Whether the folder holds a run that there is something to resume or report of."""
    return (folder / MANIFEST).is_file() and not is_unused(folder)


def _free_if_unused(folder: Path) -> None:
    """With nothing to resume, the folder is free for a smaller batch or a lower rate."""
    if is_unused(folder):
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
        for name in (IMAGE_LIST, MANIFEST):
            (folder / name).unlink(missing_ok=True)


def write_manifest(folder: Path, kind: str, settings: dict[str, Any]) -> None:
    if not (folder / MANIFEST).exists():
        write_json(folder / MANIFEST, {"format": FORMAT, "kind": kind, "settings": settings})


def _contents(folder: Path) -> set[str]:
    """The names of the entries that hold something."""
    return {
        entry.name
        for entry in folder.iterdir()
        if not entry.name.startswith(PARTIAL_PREFIX)
        and entry.name not in (LOCK, *IGNORED_FILES)
        and not (entry.name == CHECKPOINTS and entry.is_dir() and not _contents(entry))
    }


def read_settings(folder: Path, kind: str) -> dict[str, Any]:
    """The settings of the `kind` run that a folder holds."""
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if (
        not isinstance(manifest, dict)
        or manifest.get("kind") != kind
        or not isinstance(manifest.get("settings"), dict)
    ):
        raise InputError(f"{folder} holds something other than a `{kind}` run. Name another folder.")
    if manifest.get("format") != FORMAT:
        raise InputError(f"{folder} was written by a newer keras-densenet. Upgrade, or name another folder.")
    return manifest["settings"]


def _check_ours(folder: Path, kind: str, settings: dict[str, Any]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder.")
    if (
        _contents(folder)
        and (unequal := differences(read_settings(folder, kind), settings))
        and not is_unused(folder)
    ):
        raise InputError(
            f"{folder} holds a run with other settings ({unequal}). "
            "Repeat its settings to resume it, or name another folder."
        )


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    """Describe the first few differences between stored settings and the wanted ones."""
    return "; ".join(_differences(stored, json.loads(json.dumps(wanted)))[:3])


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    found = []
    for name in stored | wanted:
        old, new = stored.get(name), wanted.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            found += _differences(old, new)
        elif old != new:
            found.append(f"{name} is {old} there and {new} here")
    return found
