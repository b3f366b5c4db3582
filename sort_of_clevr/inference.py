"""The pretrained models, and asking a model one English question about one image file."""

from importlib import resources
from typing import NamedTuple

import keras
import numpy as np
from PIL import Image

from keras_densenet.classifier.gradcam import explain_answer
from keras_densenet.data.images import read_image
from keras_densenet.utils.files import load_model
from keras_densenet.utils.types import PathLike
from sort_of_clevr.answers import answer_text, possible_answers
from sort_of_clevr.cleaning import check_square, clean_scene
from sort_of_clevr.language import phrase, understand
from sort_of_clevr.questions import encode
from sort_of_clevr.scoring import data_settings_of


class Reply(NamedTuple):
    answer: str
    probability: float
    explanation: str | None = None


def ask(
    model: keras.Model, image: PathLike, question: str, explain: PathLike | None = None, *, clean: bool = True
) -> Reply:
    """The model's likeliest answer of the kind that the question calls for, and its probability.

    >>> soc.ask(soc.pretrained_model(), "scene.png", "what shape is the red object?").answer
    'square'

    Args:
        explain: a folder that gets a heat map of the pixels that the answer depends on.
        clean: undo a frame, enlargement and compression, and refuse a picture that is no scene. Turn it off
            for a model that was trained on other pictures; a square one is then only resized.
    """
    task = data_settings_of(model)
    asked = understand(question, task["ternary"])
    picture, size = read_image(image), task["image_size"]
    if clean:
        pixels = clean_scene(picture, size, str(image))
    else:
        check_square(picture, str(image))
        pixels = np.asarray(picture.resize((size, size), Image.Resampling.BOX), "float32")
    inputs = {"image": pixels[None], "questions": encode(asked, task["ternary"])[None, None]}
    probabilities = model.predict_on_batch(inputs)[0, 0]
    best = max(possible_answers(asked.subtype), key=lambda index: probabilities[index])
    reply = Reply(answer_text(best, asked.subtype), float(probabilities[best]))
    if explain is None:
        return reply
    caption = f"{phrase(asked)}  {reply.answer} ({reply.probability:.1%})"
    return reply._replace(explanation=explain_answer(model, inputs, best, explain, image, caption))


def pretrained_model(ternary: bool = False) -> keras.Model:
    """The result of `keras-densenet train --preset best`, with `--ternary` or without, uncompiled.

    >>> soc.pretrained_model().count_params()
    329826
    """
    name = "best-ternary.keras" if ternary else "best.keras"
    with resources.as_file(resources.files("sort_of_clevr") / name) as path:
        return load_model(path)
