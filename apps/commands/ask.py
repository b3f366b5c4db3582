"""`keras-densenet ask`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from apps import options
from apps.console import note, say, show_json
from apps.options import explanation_folder, given
from apps.runtime import running


def ask(
    words: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] IMAGE QUESTION",
            help="A .keras file, unless a shipped model is to answer; an image; and a "
            'question such as "what shape is the object closest to the red one?"',
        ),
    ],
    explain: options.Explain = False,
    out: options.ExplainFolder = None,
    as_is: Annotated[
        bool,
        Option("--as-is", help="For a Sort-of-CLEVR model: do not clean or check the picture."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask a model a question about an image."""
    if len(words) not in (2, 3) or words[-2].endswith(".keras"):
        raise BadParameter("Give [MODEL] IMAGE QUESTION, with the question in quotes.")
    *model, image, question = words
    folder = explanation_folder(explain, out)
    with running(needs_tensorflow=False):
        from apps.asking import answer_question, reply_text
        from keras_densenet.utils.files import load_model

        reply = answer_question(load_model(*model) if model else None, image, question, folder, not as_is)
        if as_json:
            show_json(given(**reply))
            return
        say(reply_text(reply))
        if reply.get("unknown_words"):
            note(f"Left out words that the model has never seen: {', '.join(reply['unknown_words'])}")
        if reply["explanation"]:
            say(f"Wrote {reply['explanation']}")
