"""A model's answers as predictions.csv, and as a sheet of mistakes."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_densenet.data.resizing import read_pixels
from keras_densenet.questions.scoring import Answers
from keras_densenet.utils.files import write_csv
from keras_densenet.utils.plots import figure_at

HEADINGS = ("path", "split", "question", "type", "truth", "predicted", "probability")
SHEET_ROWS, SHEET_COLUMNS = 4, 6


def write_report(folder: Path, by_split: Mapping[str, Answers]) -> None:
    """The sheet shows the last split."""
    rows = (row for split, answers in by_split.items() for row in _rows(split, answers))
    write_csv(folder / "predictions.csv", itertools.chain([HEADINGS], rows))
    split, answers = list(by_split.items())[-1]
    _draw_mistakes(
        folder / "mistakes.png", answers, "All questions" if split == "all" else f"The {split} questions"
    )


def _rows(split: str, answers: Answers) -> Iterator[list[object]]:
    data, each_row = answers.data, zip(answers.rows, answers.said, answers.probability, strict=True)
    for image, rows in itertools.groupby(each_row, lambda each: each[0]["image"]):
        name = data.images.name_of(data.paths[image])
        for (_, text, answer, kind), said, probability in rows:
            cells = data.texts[text], data.types[kind], data.answers[answer], answers.spec.labels[said]
            yield [name, split, *cells, float(f"{probability:.6g}")]


def _draw_mistakes(path: Path, answers: Answers, title: str) -> None:
    """The most confident, one an image, as the model saw them. Errors in the data show up here first."""
    wrong = np.flatnonzero(~answers.right)
    wrong = wrong[np.argsort(-answers.probability[wrong], kind="stable")]
    firsts = np.sort(np.unique(answers.rows["image"][wrong], return_index=True)[1])
    shown, data = wrong[firsts[: SHEET_ROWS * SHEET_COLUMNS]], answers.data
    rows = math.ceil(len(shown) / SHEET_COLUMNS)
    with figure_at(path, 2.3 * SHEET_COLUMNS, 0.5 + 3.1 * rows) as figure:
        figure.suptitle(f"{title}: {'the most confident mistakes' if len(shown) else 'no mistakes'}")
        for place, index in enumerate(shown, start=1):
            image, text, answer, _ = answers.rows[index]
            axes = figure.add_subplot(rows, SHEET_COLUMNS, place)
            pixels = read_pixels(data.paths[image], answers.spec.image)
            axes.imshow(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
            said = f"said: {answers.spec.labels[answers.said[index]]:.16} ({answers.probability[index]:.0%})"
            question = textwrap.fill(data.texts[text], 32, max_lines=3, placeholder=" …")
            axes.set_title(f"{question}\ntruth: {data.answers[answer]:.24}\n{said}", fontsize=9)
            axes.set_xlabel("/".join(data.paths[image].parts[-2:])[-30:], fontsize=8)
            axes.set(xticks=[], yticks=[])
