"""Asking whichever model a user names, for `ask` and the demo."""

from functools import cache
from typing import Any

import keras

import keras_densenet as kd
from apps.runtime import import_quietly
from keras_densenet.models.spec import reads_words
from keras_densenet.utils.types import PathLike


def answer_question(
    model: keras.Model | None, image: PathLike, question: str, explain: PathLike | None, clean: bool
) -> dict[str, Any]:
    """The fields of the reply. Without a model, the shipped one for that kind of question answers."""
    if model and reads_words(model):
        return kd.ask(model, image, question, explain)._asdict()
    import_quietly("tensorflow")
    import sort_of_clevr as soc
    from sort_of_clevr.language import understand
    from sort_of_clevr.questions import is_ternary

    model = model or _shipped_model(is_ternary(understand(question, ternary=True).subtype))
    return soc.ask(model, image, question, explain, clean=clean)._asdict()


def reply_text(reply: dict[str, Any]) -> str:
    return f"{reply['answer']} ({reply['probability']:.1%})"


@cache
def _shipped_model(ternary: bool) -> keras.Model:
    import sort_of_clevr as soc

    return soc.pretrained_model(ternary)
