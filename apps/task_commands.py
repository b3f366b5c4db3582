"""The commands about Sort-of-CLEVR that train nothing."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from apps.options import AsJson, ModelFile, Seed, TrainScenes
from apps.runtime import running
from apps.terminal import say, show_accuracy, show_json


def evaluate(
    model: ModelFile,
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
        from sort_of_clevr.recipes import EVALUATION_BATCH_SIZE

        scores = soc.evaluate(
            load_model(model), soc.dataset(split, EVALUATION_BATCH_SIZE, seed, augment=False)
        )
        if as_json:
            show_json(scores)
        else:
            show_accuracy(split, scores)


def ask(
    model: ModelFile,
    image: Annotated[Path, Argument(help="A picture of one scene.")],
    question: Annotated[str, Argument(help='Such as "what shape is the object closest to the red one?"')],
    as_json: AsJson = False,
) -> None:
    """Ask a model a question about a Sort-of-CLEVR image."""
    with running():
        import sort_of_clevr as soc
        from keras_densenet.files import load_model

        answer, probability = soc.ask(load_model(model), image, question)
        if as_json:
            show_json({"answer": answer, "probability": probability})
        else:
            say(f"{answer} ({probability:.1%})")


def generate(
    out: Annotated[Path, Option(help="A new .npz file.")] = Path("sort-of-clevr.npz"),
    seed: Seed = 0,
    train_scenes: TrainScenes = None,
) -> None:
    """Write Sort-of-CLEVR to one compressed .npz file, with a contact sheet beside it."""
    with running():
        import sort_of_clevr as soc

        sheet = soc.generate(out, seed, train_scenes)
        say(f"Wrote {out} and {sheet}")
