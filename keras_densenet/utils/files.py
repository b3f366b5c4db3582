"""Atomic writes, JSON files, and saving and loading models."""

import csv
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from keras_densenet.errors import InputError, WriteError, first_line
from keras_densenet.utils.types import PathLike

PARTIAL_PREFIX = ".partial-"


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path. The file or folder written there is renamed to `path` if nothing fails."""
    path = Path(path)
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as scratch:
            temporary = Path(scratch, path.name)
            yield temporary
            for file in filter(Path.is_file, Path(scratch).rglob("*")):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            temporary.replace(path)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report an OSError as a failure to write `path`, rather than some temporary file."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or first_line(error)}.") from error


def check_absent(path: PathLike) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Name a new path, or remove it first.")


def write_json(path: PathLike, content: object) -> None:
    with atomically(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {first_line(error)}.") from error


def save_model(model: keras.Model, path: PathLike) -> None:
    """Save a functional model without its optimizer and metrics, so that this package alone loads it."""
    with atomically(path) as temporary:
        keras.Model(model.input, model.output, name=model.name).save(temporary)


def load_model(path: PathLike) -> keras.Model:
    """Load a `.keras` file for inference, in safe mode."""
    path = Path(path)
    way_out = "Name a .keras file, such as the model.keras that `train` writes."
    if not path.exists():
        raise InputError(f"{path} does not exist. {way_out}")
    if not path.is_file() or path.suffix != ".keras":
        raise InputError(f"{path} is not a .keras file. {way_out}")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras lets through whatever a damaged archive causes.
        # Keras reports a file that is no zip archive as "not found".
        cause = "it is damaged or of another format" if "File not found" in str(error) else first_line(error)
        raise InputError(f"{path} does not load as a Keras model: {cause}. {way_out}") from error


def write_csv(path: PathLike, rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def safe(cell: object) -> object:
        is_formula = (
            isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) and not re.fullmatch(r"-?\d+", cell)
        )
        return f"'{cell}" if is_formula else cell

    with (
        atomically(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        csv.writer(file).writerows(map(safe, row) for row in rows)
