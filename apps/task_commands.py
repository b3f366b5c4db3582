"""The commands about Sort-of-CLEVR that train nothing."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from apps.options import AsJson, DataFile, ImageSize, Seed, Ternary, TrainScenes, given
from apps.runtime import running
from apps.terminal import say, show_accuracy, show_json


def evaluate(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A .keras file.", show_default="the shipped model")
    ] = None,
    data: DataFile = None,
    split: Annotated[
        Literal["train", "validation", "test"], Option(help="The scenes to ask about.")
    ] = "test",
    seed: Annotated[int, Option(help="Decides the scenes. A run's own seed repeats its metrics.json.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Measure a model's accuracy on Sort-of-CLEVR, by family and subtype."""
    with running():
        import sort_of_clevr as soc
        from keras_densenet.files import load_model
        from sort_of_clevr.accuracy import task_of
        from sort_of_clevr.recipes import EVALUATION_BATCH_SIZE

        loaded = load_model(model) if model else soc.pretrained_model()
        if data:
            batches = soc.read_dataset(data, split, EVALUATION_BATCH_SIZE)
        else:
            batches = soc.dataset(split, EVALUATION_BATCH_SIZE, seed, augment=False, **task_of(loaded))
        scores = soc.evaluate(loaded, batches)
        if as_json:
            show_json(scores)
        else:
            show_accuracy(split, scores)


def ask(
    words: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] IMAGE QUESTION",
            help="A .keras file, unless the shipped model is to answer; a picture of one scene; and a "
            'question such as "what shape is the object closest to the red one?"',
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Ask a model a question about a Sort-of-CLEVR image."""
    if len(words) not in (2, 3) or words[-2].endswith(".keras"):
        raise BadParameter("Give [MODEL] IMAGE QUESTION, with the question in quotes.")
    *model, image, question = words
    with running():
        import sort_of_clevr as soc
        from keras_densenet.files import load_model

        answer, probability = soc.ask(
            load_model(*model) if model else soc.pretrained_model(), image, question
        )
        if as_json:
            show_json({"answer": answer, "probability": probability})
        else:
            say(f"{answer} ({probability:.1%})")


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
