"""The pretrained model, and asking a model one English question about one image file."""

from importlib import resources
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from PIL import Image

from keras_densenet.classifier.gradcam import GradCam, draw_explanation
from keras_densenet.data.images import read_image
from keras_densenet.errors import InputError
from keras_densenet.models.spec import spec_of
from keras_densenet.utils.files import load_model
from keras_densenet.utils.types import PathLike
from sort_of_clevr.answers import answer_text
from sort_of_clevr.language import phrase, understand
from sort_of_clevr.questions import encode
from sort_of_clevr.scoring import data_settings_of


class Reply(NamedTuple):
    answer: str
    probability: float
    explanation: str | None = None


def ask(model: keras.Model, image: PathLike, question: str, explain: PathLike | None = None) -> Reply:
    """The model's answer and its probability. A square image of another size is resized.

    >>> soc.ask(soc.pretrained_model(), "scene.png", "what shape is the red object?").answer
    'square'

    Args:
        explain: a folder that gets a Grad-CAM heat map of the answer.
    """
    task = data_settings_of(model)
    asked = understand(question, task["ternary"])
    picture = read_image(image)
    if picture.width != picture.height:
        raise InputError(
            f"{image} is {picture.width}×{picture.height}, and a scene is square. Crop it to one scene."
        )
    pixels = np.asarray(picture.resize((task["image_size"],) * 2, Image.Resampling.BOX), "float32")
    inputs = {"image": pixels[None], "questions": encode(asked, task["ternary"])[None, None]}
    probabilities = model.predict_on_batch(inputs)[0, 0]
    best = int(probabilities.argmax())
    reply = Reply(answer_text(best, asked.subtype), float(probabilities[best]))
    if explain is None:
        return reply
    heat = GradCam(model, spec_of(model)).heat_maps(inputs, [best])[0]
    caption = f"{phrase(asked)}  {reply.answer} ({reply.probability:.1%})"
    return reply._replace(explanation=str(draw_explanation(explain, Path(image).stem, pixels, heat, caption)))


def pretrained_model() -> keras.Model:
    """The result of `keras-densenet train --preset best`, uncompiled.

    >>> soc.pretrained_model().count_params()
    329826
    """
    with resources.as_file(resources.files("sort_of_clevr") / "best.keras") as path:
        return load_model(path)
