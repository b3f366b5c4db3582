"""One question in English about one image file."""

import keras
import numpy as np
from PIL import Image

from keras_densenet.errors import InputError
from keras_densenet.files import PathLike
from keras_densenet.images import read_image
from sort_of_clevr.accuracy import check_model
from sort_of_clevr.phrases import parse
from sort_of_clevr.questions import ANSWERS
from sort_of_clevr.scenes import IMAGE_SIZE


def ask(model: keras.Model, image: PathLike, question: str) -> tuple[str, float]:
    """The model's answer and its probability. A square image of another size is resized."""
    check_model(model)
    vector = parse(question)
    picture = read_image(image)
    if picture.width != picture.height:
        raise InputError(
            f"{image} is {picture.width}×{picture.height}, and a scene is square. Crop it to one scene."
        )
    pixels = np.asarray(picture.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BOX), "float32")
    probabilities = model.predict_on_batch({"image": pixels[None], "questions": vector[None, None]})[0, 0]
    return ANSWERS[probabilities.argmax()], float(probabilities.max())
