"""One question in English about one image file."""

import keras
import numpy as np
from PIL import Image

from keras_densenet.errors import InputError
from keras_densenet.files import PathLike
from keras_densenet.images import read_image
from sort_of_clevr.accuracy import task_of
from sort_of_clevr.answers import answer_text
from sort_of_clevr.phrases import understand
from sort_of_clevr.questions import encode


def ask(model: keras.Model, image: PathLike, question: str) -> tuple[str, float]:
    """The model's answer and its probability. A square image of another size is resized."""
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
    return answer_text(probabilities.argmax(), asked.subtype), float(probabilities.max())
