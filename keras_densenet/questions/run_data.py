"""A run's questions: read, checked, and split by image."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_densenet.data.bit_depth import PixelRange, range_for
from keras_densenet.data.dataset import SPLITS, Dataset, Example
from keras_densenet.data.images import read_image
from keras_densenet.data.scanning import file_digest, scan_files
from keras_densenet.data.splitting import check_no_leak, with_validation
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.questions.dataset import Questions
from keras_densenet.questions.reading import read_questions
from keras_densenet.questions.settings import QuestionTraining
from keras_densenet.questions.words import vocabulary_of
from keras_densenet.training.folders import IMAGE_LIST
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike

# Large JPEG files are checked at a reduced size, of at least this side.
SCAN_SIDE = 224
SIZE_SAMPLE = 25


@dataclass(frozen=True)
class RunData:
    """`questions` has all of its splits. The vocabulary and the answers are those of the training split."""

    questions: Questions
    file_digests: list[str]
    pixel_range: PixelRange | None
    vocabulary: list[str]
    answers: list[str]

    @classmethod
    def read(cls, data: PathLike, settings: QuestionTraining, columns: Columns | None) -> RunData:
        questions = read_questions(data, columns)
        files = scan_files(questions.paths, SCAN_SIDE)
        pictures = {path: info.picture for path, info in files.items()}
        questions.images.notes += check_no_leak(questions.images, pictures)
        questions = replace(questions, images=_with_all_splits(questions.images, settings, pictures))
        train = questions.split("train")
        answers = [questions.answers[index] for index in np.unique(train["answer"])]
        if len(answers) < 2:
            raise InputError(f"Every training question of {data} has the answer {answers[0]!r}.")
        return cls(
            questions,
            [files[path].digest for path in questions.paths],
            range_for(info.extremes for info in files.values() if info.extremes),
            vocabulary_of(questions.texts[index] for index in np.unique(train["text"])),
            answers,
        )

    def image_list(self) -> dict[str, list[str]]:
        """For images.json: each image's split and hash."""
        images, digests = (
            self.questions.images,
            dict(zip(self.questions.paths, self.file_digests, strict=True)),
        )
        return {images.name_of(each.path): [split, digests[each.path]] for split, each in images.examples()}

    def digest(self) -> str:
        questions = self.questions
        digest = hashlib.sha256(json.dumps([self.image_list(), questions.texts, questions.answers]).encode())
        for field in ("image", "text", "answer"):
            digest.update(questions.rows[field].astype("<i4").tobytes())
        return digest.hexdigest()

    def usual_size(self) -> tuple[float, float]:
        """The median height and width, of images from all over the training split."""
        train = self.questions.images.splits["train"]
        sample = train[:: max(1, len(train) // SIZE_SAMPLE)]
        width, height = np.median([read_image(each.path, SCAN_SIDE).size for each in sample], axis=0)
        return height, width

    def summary(self) -> dict[str, Any]:
        questions, images = self.questions, self.questions.images
        rows = {split: questions.split(split) for split in SPLITS if split in images.splits}
        notes, known = list(images.notes), np.unique(rows["train"]["answer"])
        for split, each in rows.items():
            if len(new := each["answer"][~np.isin(each["answer"], known)]):
                notes.append(
                    f"{len(new):,} {split} questions have an answer that no training question has, such as "
                    f"{questions.answers[new[0]]!r}. They count as wrong."
                )
        black, white = self.pixel_range or (0, 256)
        return {
            "images": len(questions.paths),
            "splits": {split: len(images.splits[split]) for split in rows},
            "questions": {split: len(each) for split, each in rows.items()},
            "answers": self.answers,
            "types": sorted(filter(None, questions.types)),
            "words": len(self.vocabulary) - 1,
            "columns": images.columns,
            "pixel_range": [black, white - 1],
            "notes": notes,
        }


def _with_all_splits(
    images: Dataset, settings: QuestionTraining, pictures: dict[Path, str | None]
) -> Dataset:
    if "train" not in images.splits:
        raise InputError(f"{images.source} has no training split.")
    share = settings.validation_share
    try:
        if set(images.splits) == {"train"}:
            parts = with_validation(images, share, settings.seed, pictures).splits
            images = replace(images, splits={"train": parts["train"], "test": parts["validation"]})
            share /= 1 - share
        return with_validation(images, share, settings.seed, pictures)
    except InputError:
        raise InputError(f"{images.source} has too few different images to hold any out.") from None


def with_splits_of_run(questions: Questions, folder: Path) -> Questions | None:
    """The questions as the run in a folder split them. None if there is none, or one on other images."""
    stored = read_json(folder / IMAGE_LIST) if (folder / IMAGE_LIST).is_file() else {}
    images, splits = questions.images, dict[str, list[Example]]()
    for _, example in images.examples():
        entry = stored.get(images.name_of(example.path))
        if not (entry and example.path.is_file() and entry[-1] == file_digest(example.path)):
            return None
        splits.setdefault(entry[0], []).append(example)
    return replace(questions, images=replace(images, splits=splits))
