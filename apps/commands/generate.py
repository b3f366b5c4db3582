"""`keras-densenet generate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from apps import options
from apps.console import say
from apps.options import given
from apps.runtime import running


def generate(
    out: Annotated[Path, Option(help="A new .npz file.")] = Path("sort-of-clevr.npz"),
    seed: options.Seed = None,
    train_scenes: options.TrainScenes = None,
    validation_scenes: Annotated[int | None, Option(help="The number of validation scenes.")] = None,
    test_scenes: Annotated[int | None, Option(help="The number of test scenes.")] = None,
    ternary: options.Ternary = None,
    image_size: options.ImageSize = None,
) -> None:
    """Write Sort-of-CLEVR to an .npz file, with a contact sheet."""
    sizes = given(train_scenes=train_scenes, validation_scenes=validation_scenes, test_scenes=test_scenes)
    with running():
        import sort_of_clevr as soc

        sheet = soc.generate(out, **sizes, **given(seed=seed, ternary=ternary, image_size=image_size))
        say(f"Wrote {out} and {sheet}")
