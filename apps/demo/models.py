"""What the pages and the HTTP calls ask of a model. It goes through the functions that the commands use."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import keras
from PIL import Image

import keras_densenet as kd
from apps.asking import answer_question
from apps.console import printable
from keras_densenet.models.spec import answers_questions, classifier_spec, reads_vectors, reads_words

# Neither Keras nor matplotlib may be used by two threads at once.
_ONE_AT_A_TIME = threading.Lock()
_imagenet_model = cache(kd.DenseNet121)

type Result = tuple[dict[str, Any], Image.Image | None]


class Models:
    """A user's model; or without one, the shipped models and DenseNet-121, each loaded when first asked."""

    def __init__(self, model: keras.Model | None = None, scaling: str | None = None) -> None:
        self.model, self.scaling = model, scaling
        self.reads_words = model is not None and reads_words(model)
        self.takes_scenes = model is None or reads_vectors(model)
        self.classifies = model is None or not answers_questions(model)
        if model is not None and self.classifies:
            classifier_spec(model, scaling)
        elif scaling:
            raise kd.InputError("--scaling is for a classifier of your own.")

    def classify(self, image: Path, explain: bool = False, label: int | None = None) -> Result:
        with _working_on(image) as folder:
            model = self.model or _imagenet_model()
            (result,) = kd.classify(
                model, [image], explain=folder if explain else None, scaling=self.scaling, label=label
            )
            if result.error:
                raise kd.InputError(result.error)
            reply = {"predictions": [vars(each) for each in result.predictions], "present": result.present}
            return reply, _picture(result.explanation)

    def ask(self, image: Path, question: str, explain: bool = False, clean: bool = True) -> Result:
        with _working_on(image) as folder:
            reply = answer_question(self.model, image, question, folder if explain else None, clean)
            return reply, _picture(reply.pop("explanation"))


@contextmanager
def _working_on(upload: Path) -> Iterator[str]:
    """Yields a folder for pictures. A message names the upload as its sender knows it, without our folder."""
    try:
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder:
            yield folder
    except kd.DenseNetError as error:
        raise kd.InputError(printable(str(error).replace(str(upload), upload.name))) from error


def _picture(path: str | None) -> Image.Image | None:
    return Image.open(path).convert("RGB") if path else None
