"""Reading a dataset from our .npz or the common generator's pickle, as a tf.data pipeline."""

import zipfile
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_densenet.errors import InputError, check_choice, first_line
from keras_densenet.training.devices import reserve_gpus_for_keras
from keras_densenet.utils.types import PathLike, Tensor
from sort_of_clevr.answers import ANSWERS, answer
from sort_of_clevr.pipeline import SPLIT_SIZES, SplitPipeline
from sort_of_clevr.questions import WIDE, decode, families
from sort_of_clevr.scenes import Scenes, augment_scenes, render
from sort_of_clevr.storage.pickles import load_arrays
from sort_of_clevr.storage.writing import CHUNK, FORMAT

# Unpacked. A full-size pickle is 1.35 GB, and ten times the usual scenes are 1.8 GB in an .npz.
MAX_BYTES = 16 * 10**9
VALIDATION_FRACTION = 0.1


@dataclass
class Examples:
    """A split's arrays, as docs/file-formats.md lists them. A pickle has no scenes."""

    images: np.ndarray
    questions: np.ndarray
    answers: np.ndarray
    centres: np.ndarray | None = None
    is_circle: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, part: slice) -> Examples:
        return Examples(**{name: array[part] for name, array in vars(self).items() if array is not None})

    @property
    def ternary(self) -> bool:
        return self.questions.shape[-1] == WIDE

    @property
    def image_size(self) -> int:
        return self.images.shape[1]


def read_data(path: PathLike, wanted: tuple[str, ...] = tuple(SPLIT_SIZES)) -> dict[str, Examples]:
    """A file's splits, each scene's questions in the order of their families."""
    path = Path(path).resolve()
    if not path.is_file():
        raise InputError(f"The data set {path} is not a file. Name an .npz from `generate`, or a pickle.")
    if not _is_archive(path):  # A pickle is read whole, so one reading serves every split.
        wanted = tuple(SPLIT_SIZES)
    return _read_once(path, wanted, path.stat().st_size, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _read_once(path: Path, wanted: tuple[str, ...], size: int, modified: int) -> dict[str, Examples]:
    reserve_gpus_for_keras()
    try:
        _check_size(size)
        splits = _read_archive(path, wanted) if _is_archive(path) else _read_pickle(path)
        if len({(part.images.shape[1:], part.questions.shape[2:]) for part in splits.values()}) > 1:
            raise ValueError("its splits differ in image size or question width")
        return {name: _by_family(_checked(part)) for name, part in splits.items()}
    except Exception as error:  # A damaged file can cause any.
        raise InputError(f"{path} is not a usable Sort-of-CLEVR data set: {first_line(error)}.") from error


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it takes more than {MAX_BYTES // 10**9} GB")


def _read_archive(path: Path, wanted: tuple[str, ...]) -> dict[str, Examples]:
    with zipfile.ZipFile(path) as zipped:
        _check_size(sum(member.file_size for member in zipped.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        if arrays.get("format", FORMAT) != FORMAT:
            raise ValueError("a newer keras-densenet wrote it")
        splits = {}
        for split in wanted:
            names = [field.name for field in fields(Examples)]
            needed = names if f"{split}_centres" in arrays else names[:3]
            if missing := [name for name in needed if f"{split}_{name}" not in arrays]:
                raise ValueError(f"it has no array {split}_{missing[0]}")
            splits[split] = Examples(*(arrays[f"{split}_{name}"] for name in needed))
        return splits


def _read_pickle(path: Path) -> dict[str, Examples]:
    with path.open("rb") as file:
        content = load_arrays(file)
    if not isinstance(content, tuple | list) or len(content) != 2:
        raise ValueError("it is not a pair of training and test scenes")
    train, test = map(_from_generator, content)
    if len(train) < 2:
        raise ValueError("it needs two training scenes, one of them for validation")
    held_out = max(1, int(VALIDATION_FRACTION * len(train)))
    return {"train": train[:-held_out], "validation": train[-held_out:], "test": test}


def _from_generator(scenes: list[Any]) -> Examples:
    """A scene is a BGR image in 0–1, then for each family a list of questions and a list of answers."""
    images, questions, answers = [], [], []
    for image, *asked in scenes:
        pixels = np.asarray(image, "float32")
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ValueError("its pixels are not between 0 and 1")
        images.append(np.rint(255 * pixels[..., ::-1]).astype("uint8"))
        questions.append(np.array([vector for vectors, _ in asked for vector in vectors], "float32"))
        answers.append([index for _, indices in asked for index in indices])
    return Examples(np.stack(images), np.stack(questions), np.array(answers))


def _checked(part: Examples) -> Examples:
    images, questions, answers = part.images, part.questions, part.answers
    if (
        images.ndim != 4
        or images.shape[1:] != (part.image_size, part.image_size, 3)
        or images.dtype != "uint8"
    ):
        raise ValueError(f"its images are {images.dtype} {images.shape}, not uint8 (N, side, side, 3)")
    if questions.ndim != 3 or questions.shape[:2] != answers.shape or len(answers) != len(images):
        raise ValueError("its images, questions and answers differ in number")
    if not answers.size or not np.isin(answers, range(len(ANSWERS))).all():
        raise ValueError(f"it needs answers from 0 to {len(ANSWERS) - 1} in every split")
    return part


def _by_family(part: Examples) -> Examples:
    family = decode(part.questions).subtype.numpy() // 3
    order, count = np.argsort(family, axis=1, kind="stable"), len(families(part.ternary))
    expected = np.repeat(np.arange(count), family.shape[1] // count)
    if family.shape[1] % count or (np.sort(family, axis=1) != expected).any():
        raise ValueError("each scene needs equally many questions of each family")
    part.questions = np.take_along_axis(part.questions, order[..., None], axis=1).astype("uint8")
    part.answers = np.take_along_axis(part.answers, order, axis=1).astype("uint8")
    return part


def has_true_scenes(part: Examples) -> bool:
    """Whether the stored scenes reproduce the stored images and answers, which someone may have edited."""
    if part.centres is None:
        return False
    for start in range(0, len(part), CHUNK):
        chunk = part[start : start + CHUNK]
        try:
            scenes = Scenes(chunk.centres, chunk.is_circle, part.image_size)
        except InputError:
            return False
        if not np.array_equal(render(scenes), chunk.images):
            return False
        if not np.array_equal(answer(scenes, chunk.questions), chunk.answers):
            return False
    return True


class StoredSplit(SplitPipeline):
    """A file's split, with its own questions. `augment` needs `has_true_scenes`."""

    def __init__(self, part: Examples, name: str, batch_size: int, seed: int, augment: bool = False) -> None:
        super().__init__(name, len(part), batch_size, seed)
        self.augment, self._questions = augment, tf.constant(part.questions)
        if augment:
            self._scenes = Scenes(part.centres, part.is_circle, part.image_size)
        else:
            self._images, self._answers = tf.constant(part.images), tf.constant(part.answers)

    def examples(self, indices: Tensor, key: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own = tf.gather(indices, rows)
        questions = tf.gather(self._questions, own)
        if not self.augment:
            return tf.gather(self._images, own), questions, tf.gather(self._answers, own)
        scenes = augment_scenes(self._scenes.take(indices), key).take(rows)
        return render(scenes), questions, answer(scenes, questions)


def read_dataset(path: PathLike, split: str, batch_size: int = 64, seed: int = 0) -> tf.data.Dataset:
    """Batches like those of `dataset`, from our .npz or the common generator's pickle, without augmentation.

    >>> sheet = soc.generate("stored.npz", train_scenes=8)
    >>> len(soc.read_dataset("stored.npz", "train", batch_size=4))
    2
    """
    check_choice("split", split, SPLIT_SIZES)
    return StoredSplit(read_data(path, (split,))[split], split, batch_size, seed).next_epoch()
