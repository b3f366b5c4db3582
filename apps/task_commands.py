"""The commands about Sort-of-CLEVR that train nothing."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from apps.options import (
    AsJson,
    Explain,
    ExplainFolder,
    ImageSize,
    Seed,
    Ternary,
    TrainScenes,
    explanation_folder,
    given,
)
from apps.runtime import running
from apps.terminal import say, show_json


def ask(
    words: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] IMAGE QUESTION",
            help="A .keras file, unless the shipped model is to answer; a picture of one scene; and a "
            'question such as "what shape is the object closest to the red one?"',
        ),
    ],
    explain: Explain = False,
    out: ExplainFolder = None,
    as_json: AsJson = False,
) -> None:
    """Ask a model a question about a Sort-of-CLEVR image."""
    if len(words) not in (2, 3) or words[-2].endswith(".keras"):
        raise BadParameter("Give [MODEL] IMAGE QUESTION, with the question in quotes.")
    *model, image, question = words
    folder = explanation_folder(explain, out)
    with running():
        import sort_of_clevr as soc
        from keras_densenet.utils.files import load_model

        reply = soc.ask(load_model(*model) if model else soc.pretrained_model(), image, question, folder)
        if as_json:
            show_json(given(**reply._asdict()))
        else:
            say(f"{reply.answer} ({reply.probability:.1%})")
            if reply.explanation:
                say(f"Wrote {reply.explanation}")


def generate(
    out: Annotated[Path, Option(help="A new .npz file.")] = Path("sort-of-clevr.npz"),
    seed: Seed = 0,
    train_scenes: TrainScenes = None,
    validation_scenes: Annotated[int | None, Option(help="The number of validation scenes.")] = None,
    test_scenes: Annotated[int | None, Option(help="The number of test scenes.")] = None,
    ternary: Ternary = None,
    image_size: ImageSize = None,
) -> None:
    """Write Sort-of-CLEVR to one compressed .npz file, with a contact sheet beside it."""
    options = given(
        validation_scenes=validation_scenes, test_scenes=test_scenes, ternary=ternary, image_size=image_size
    )
    with running():
        import sort_of_clevr as soc

        sheet = soc.generate(out, seed, train_scenes, **options)
        say(f"Wrote {out} and {sheet}")
