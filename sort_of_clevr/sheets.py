"""Pictures of scenes for people to look at."""

from typing import Any

import keras
import numpy as np

from keras_densenet.figures import figure_at
from keras_densenet.files import PathLike
from sort_of_clevr.phrases import phrase
from sort_of_clevr.questions import ANSWERS, SUBTYPES, encode
from sort_of_clevr.questions import answer as true_answers
from sort_of_clevr.rendering import render
from sort_of_clevr.scenes import OBJECTS, Scenes


def _show(axes: Any, image: np.ndarray) -> None:
    axes.imshow(image, interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def draw_contact_sheet(path: PathLike, images: np.ndarray, columns: int = 8, most: int = 32) -> None:
    """The first images, each under its index."""
    images = images[:most]
    rows = -(-len(images) // columns)
    with figure_at(path, 1.4 * columns, 1.55 * rows) as figure:
        for index, image in enumerate(images):
            axes = figure.add_subplot(rows, columns, index + 1)
            _show(axes, image)
            axes.set_title(str(index), fontsize=8)


def draw_answer_sheet(path: PathLike, model: keras.Model, scenes: Scenes, most: int = 6) -> None:
    """The first scenes, each with a question of every subtype and the model's answer, marked."""
    scenes = scenes.take(np.arange(min(most, len(scenes))))
    asked = [
        [((row + subtype) % OBJECTS, subtype) for subtype in range(len(SUBTYPES))]
        for row in range(len(scenes))
    ]
    questions = np.array([[encode(*question) for question in row] for row in asked])
    images, truth = render(scenes).numpy(), true_answers(scenes, questions).numpy()
    given = model.predict_on_batch({"image": images.astype("float32"), "questions": questions}).argmax(
        axis=-1
    )

    rows = -(-len(images) // 2)
    with figure_at(path, 14.5, 1.8 * rows) as figure:
        grid = figure.add_gridspec(rows, 4, width_ratios=(1, 3.5, 1, 3.5))
        for index, image in enumerate(images):
            _show(figure.add_subplot(grid[2 * index]), image)
            text = figure.add_subplot(grid[2 * index + 1])
            text.axis("off")
            for line, (question, said, right) in enumerate(
                zip(asked[index], given[index], truth[index], strict=True)
            ):
                height = 0.88 - 0.16 * line
                verdict = f"✓ {ANSWERS[said]}" if said == right else f"✗ {ANSWERS[said]} ({ANSWERS[right]})"
                text.text(0, height, phrase(*question), fontsize=9)
                text.text(
                    0.76, height, verdict, fontsize=9, color="darkgreen" if said == right else "firebrick"
                )
