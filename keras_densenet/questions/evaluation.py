"""Scoring a trained model on a table of questions."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.data.resizing import read_pixels
from keras_densenet.data.scanning import with_pixel_range
from keras_densenet.data.tables.options import Columns
from keras_densenet.models.text_vqa import packed
from keras_densenet.questions.asking import words_spec
from keras_densenet.questions.reading import read_questions
from keras_densenet.questions.report import write_report
from keras_densenet.questions.run_data import with_splits_of_run
from keras_densenet.questions.scoring import predict, score
from keras_densenet.questions.words import token_ids
from keras_densenet.utils.files import atomically, check_absent
from keras_densenet.utils.types import PathLike


def evaluate_questions(
    model: keras.Model,
    data: PathLike,
    split: str | None = None,
    columns: Columns | None = None,
    *,
    out: PathLike | None = None,
    run: PathLike | None = None,
) -> dict[str, Any]:
    """Score a model from `train_on_questions`, in all and for each type of question.

    `blind_accuracy` is that of always naming each question's commonest answer, without the image.

    >>> _ = kd.train_on_questions("questions.csv", "runs/scored", epochs=1, verbose=0)
    >>> trained = keras.saving.load_model("runs/scored/model.keras")
    >>> kd.evaluate_questions(trained, "questions.csv")["questions"]
    8

    Args:
        split: by default "test", or else "validation", or else all questions.
        out: a new folder, for predictions.csv and mistakes.png.
        run: the folder of the run that trained the model. It gives the splits that the run made itself.
    """
    spec = words_spec(model)
    if out:
        check_absent(out)
    questions = read_questions(data, columns)
    is_split = set(questions.images.splits) != {"train"}
    if (
        run
        and "validation" not in questions.images.splits
        and (own := with_splits_of_run(questions, Path(run)))
    ):
        questions, is_split = own, True
    splits, split = questions.images.splits, questions.images.split_to_score(split)
    image = with_pixel_range(spec.image, [example.path for example in splits[split]])

    def load(indices: np.ndarray) -> np.ndarray:
        return np.stack([read_pixels(questions.paths[index], image) for index in indices])

    tokens = token_ids(questions.texts, spec.vocabulary)
    answers = predict(packed(model), spec, questions, questions.split(split), tokens, load)
    name = split if is_split else "all"
    if out:
        with atomically(out) as folder:
            write_report(folder, {name: answers})
    known = questions.split("train") if "train" in splits and split != "train" else None
    return {"split": name, **score(answers, known)}
