"""The data set as a file, for use outside tf.data."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from keras_densenet.errors import InputError
from keras_densenet.files import PathLike, atomically, check_absent
from sort_of_clevr.data import SPLIT_SIZES, Split
from sort_of_clevr.questions import all_questions, answer
from sort_of_clevr.rendering import render
from sort_of_clevr.scenes import Scenes
from sort_of_clevr.sheets import draw_contact_sheet

FORMAT = 1
CHUNK = 500


def generate(path: PathLike, seed: int = 0, train_scenes: int | None = None) -> Path:
    """Write the three splits to a compressed .npz, and return the path of the contact sheet beside it."""
    path = Path(path)
    if path.suffix.lower() != ".npz":
        raise InputError(f"The data set's name must end in .npz, and {path} does not.")
    sheet = path.with_suffix(".png")
    check_absent(path)
    check_absent(sheet)
    splits = {
        name: Split(name, seed=seed, scenes=train_scenes if name == "train" else None).scenes
        for name in SPLIT_SIZES
    }

    # np.savez_compressed needs each array whole; this writes the same format a chunk at a time.
    with (
        atomically(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):

        def member(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        for name, value in (("format", FORMAT), ("seed", seed)):
            with member(name) as file:
                np.save(file, value)
        for split, scenes in splits.items():
            chunks = [
                scenes.take(indices)
                for indices in np.split(np.arange(len(scenes)), range(CHUNK, len(scenes), CHUNK))
            ]
            for name, compute in _COLUMNS.items():
                with member(f"{split}_{name}") as file:
                    _write_array(file, len(scenes), map(compute, chunks))
    draw_contact_sheet(
        sheet, render(splits["train"].take(np.arange(min(CHUNK, len(splits["train"]))))).numpy()
    )
    return sheet


def _questions(scenes: Scenes) -> np.ndarray:
    return np.tile(all_questions().astype("uint8"), (len(scenes), 1, 1))


_COLUMNS = {
    "centres": lambda scenes: scenes.centres.numpy(),
    "is_circle": lambda scenes: scenes.is_circle.numpy(),
    "images": lambda scenes: render(scenes).numpy(),
    "questions": _questions,
    "answers": lambda scenes: answer(scenes, _questions(scenes)).numpy().astype("uint8"),
}


def _write_array(file: IO[bytes], length: int, chunks: Iterable[np.ndarray]) -> None:
    for index, chunk in enumerate(chunks):
        if index == 0:
            header = np.lib.format.header_data_from_array_1_0(chunk) | {"shape": (length, *chunk.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(chunk.tobytes())
