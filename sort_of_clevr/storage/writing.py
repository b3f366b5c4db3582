"""Writing the dataset to an .npz file, for use outside tf.data."""

import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import tensorflow as tf

from keras_densenet.errors import InputError
from keras_densenet.utils.files import atomically, check_absent
from keras_densenet.utils.types import PathLike
from sort_of_clevr.answers import answer
from sort_of_clevr.pipeline import SPLIT_SIZES, GeneratedSplit
from sort_of_clevr.plots import CONTACT_SHEET_SCENES, draw_contact_sheet
from sort_of_clevr.scenes import IMAGE_SIZE, render

FORMAT = 1
CHUNK = 250


def generate(
    path: PathLike,
    seed: int = 0,
    train_scenes: int | None = None,
    *,
    validation_scenes: int | None = None,
    test_scenes: int | None = None,
    ternary: bool = False,
    image_size: int = IMAGE_SIZE,
) -> Path:
    """Write the three splits to a compressed .npz, and return the path of the contact sheet beside it.

    >>> soc.generate("scenes.npz", train_scenes=8).name
    'scenes.png'
    """
    path = Path(path)
    if path.suffix.lower() != ".npz":
        raise InputError(f"The data set's name must end in .npz, and {path} does not.")
    sheet = path.with_suffix(".png")
    check_absent(path)
    splits = {
        name: GeneratedSplit(name, seed=seed, scenes=count, ternary=ternary, image_size=image_size)
        for name, count in zip(SPLIT_SIZES, (train_scenes, validation_scenes, test_scenes), strict=True)
    }
    picture = _contact_sheet(splits["train"])
    # The sheet gets its name first, so a call that was interrupted between the two leaves this very one.
    if not (sheet.is_file() and sheet.read_bytes() == picture):
        check_absent(sheet)
    with atomically(path) as archive:
        _write_archive(archive, splits, seed)
        with atomically(sheet) as temporary:
            temporary.write_bytes(picture)
    return sheet


def _contact_sheet(split: GeneratedSplit) -> bytes:
    first = split.scenes.take(np.arange(min(CONTACT_SHEET_SCENES, split.count)))
    with tempfile.TemporaryDirectory() as scratch:
        draw_contact_sheet(path := Path(scratch, "sheet.png"), render(first).numpy())
        return path.read_bytes()


def _write_archive(path: Path, splits: dict[str, GeneratedSplit], seed: int) -> None:
    """np.savez_compressed needs each array whole; this writes the same format a chunk at a time."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:

        def member(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        for name, value in (("format", FORMAT), ("seed", seed)):
            with member(name) as file:
                np.save(file, value)
        for split_name, split in splits.items():
            chunks = np.split(np.arange(split.count), range(CHUNK, split.count, CHUNK))
            for name, compute in _COLUMNS.items():
                with member(f"{split_name}_{name}") as file:
                    _write_array(file, split.count, (compute(split, rows).numpy() for rows in chunks))


_COLUMNS = {
    "centres": lambda split, rows: split.scenes.take(rows).centres,
    "is_circle": lambda split, rows: split.scenes.take(rows).is_circle,
    "images": lambda split, rows: render(split.scenes.take(rows)),
    "questions": lambda split, rows: tf.cast(split.questions(rows), tf.uint8),
    "answers": lambda split, rows: tf.cast(answer(split.scenes.take(rows), split.questions(rows)), tf.uint8),
}


def _write_array(file: IO[bytes], length: int, chunks: Iterable[np.ndarray]) -> None:
    for index, chunk in enumerate(chunks):
        if index == 0:
            header = np.lib.format.header_data_from_array_1_0(chunk) | {"shape": (length, *chunk.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(chunk.tobytes())
