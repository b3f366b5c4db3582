"""Contact sheets of scenes, and of a model's answers."""

from typing import Any

import keras
import numpy as np

from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike
from sort_of_clevr.answers import answer_text
from sort_of_clevr.language import phrase
from sort_of_clevr.pipeline import Batch
from sort_of_clevr.questions import Question, decode

CONTACT_SHEET_SCENES = 32
CONTACT_SHEET_COLUMNS = 8
ANSWER_SHEET_SCENES = 6


def _show(axes: Any, image: np.ndarray) -> None:
    axes.imshow(image, interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def draw_contact_sheet(path: PathLike, images: np.ndarray) -> None:
    """Images, each under its index."""
    rows = -(-len(images) // CONTACT_SHEET_COLUMNS)
    with figure_at(path, 1.4 * CONTACT_SHEET_COLUMNS, 1.55 * rows) as figure:
        for index, image in enumerate(images):
            axes = figure.add_subplot(rows, CONTACT_SHEET_COLUMNS, index + 1)
            _show(axes, image)
            axes.set_title(str(index), fontsize=8)


def draw_answer_sheet(path: PathLike, model: keras.Model, batch: Batch) -> None:
    """A batch's first scenes, each with a question of every subtype and the model's answer, marked."""
    inputs, truth = keras.tree.map_structure(lambda array: np.asarray(array[:ANSWER_SHEET_SCENES]), batch)
    given = model.predict_on_batch(inputs).argmax(axis=-1)
    asked = np.stack(decode(inputs["questions"]), axis=-1)
    lines = max(6, len(np.unique(asked[..., 1])))

    rows = -(-len(truth) // 2)
    with figure_at(path, 7.5 + 1.2 * lines, 0.3 * lines * rows) as figure:
        grid = figure.add_gridspec(rows, 4, width_ratios=(1, 3.2, 1, 3.2))
        for scene, image in enumerate(inputs["image"]):
            _show(figure.add_subplot(grid[2 * scene]), image.astype("uint8"))
            text = figure.add_subplot(grid[2 * scene + 1])
            text.axis("off")
            for line, subtype in enumerate(np.unique(asked[scene, :, 1])):
                candidates = np.flatnonzero(asked[scene, :, 1] == subtype)
                place = scene, candidates[(scene + line) % len(candidates)]
                said, right = (answer_text(answers[place], subtype) for answers in (given, truth))
                verdict, colour = (
                    (f"✓ {said}", "darkgreen") if said == right else (f"✗ {said} ({right})", "firebrick")
                )
                height = 1 - (line + 0.7) / lines
                text.text(0, height, phrase(Question(*asked[place])), fontsize=9)
                text.text(0.8, height, verdict, fontsize=9, color=colour)
