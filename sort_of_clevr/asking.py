"""One question in English about one image file."""

from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from PIL import Image

from keras_densenet.classifier.gradcam import GradCam, draw_explanation
from keras_densenet.data.images import read_image
from keras_densenet.errors import InputError
from keras_densenet.utils.types import PathLike
from sort_of_clevr.accuracy import task_of
from sort_of_clevr.answers import answer_text
from sort_of_clevr.phrases import phrase, understand
from sort_of_clevr.questions import encode


class Reply(NamedTuple):
    answer: str
    probability: float
    explanation: str | None = None


def ask(model: keras.Model, image: PathLike, question: str, explain: PathLike | None = None) -> Reply:
    """The model's answer and its probability. A square image of another size is resized.

    Args:
        explain: a folder that gets a picture of what speaks for the answer.
    """
    task = task_of(model)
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
    heat, caption = (
        GradCam(model)(inputs, [best])[0],
        f"{phrase(asked)}  {reply.answer} ({reply.probability:.1%})",
    )
    return reply._replace(explanation=str(draw_explanation(explain, Path(image).stem, pixels, heat, caption)))
