"""`keras-densenet ask`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from apps import options
from apps.console import say, show_json
from apps.options import explanation_folder, given
from apps.runtime import running


def ask(
    words: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] IMAGE QUESTION",
            help="A .keras file, unless a shipped model is to answer; a picture of one scene; and a "
            'question such as "what shape is the object closest to the red one?"',
        ),
    ],
    explain: options.Explain = False,
    out: options.ExplainFolder = None,
    as_is: Annotated[
        bool,
        Option("--as-is", help="Do not clean or check the picture: for a model trained on other pictures."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask a model a question about a Sort-of-CLEVR image."""
    if len(words) not in (2, 3) or words[-2].endswith(".keras"):
        raise BadParameter("Give [MODEL] IMAGE QUESTION, with the question in quotes.")
    *model, image, question = words
    folder = explanation_folder(explain, out)
    with running():
        import sort_of_clevr as soc
        from keras_densenet.utils.files import load_model
        from sort_of_clevr.inference import pretrained_model_for

        loaded = load_model(*model) if model else pretrained_model_for(question)
        reply = soc.ask(loaded, image, question, folder, clean=not as_is)
        if as_json:
            show_json(given(**reply._asdict()))
        else:
            say(f"{reply.answer} ({reply.probability:.1%})")
            if reply.explanation:
                say(f"Wrote {reply.explanation}")
