"""`keras-densenet reproduce`."""

from typing import Annotated, Literal

from typer import Option

from apps.options import RunFolder, TrainScenes, given
from apps.runtime import new_run_folder, running
from apps.terminal import note, say, show_table


def reproduce(
    protocol: Annotated[
        Literal["reduced", "ablation", "paper"],
        Option(help="ablation: the two DenseNets on a larger image. paper: the full one, for a GPU."),
    ] = "reduced",
    seeds: Annotated[int, Option(help="Runs of each model.")] = 3,
    epochs: Annotated[int | None, Option(help="Passes over the training scenes.")] = None,
    train_scenes: TrainScenes = None,
    out: RunFolder = None,
) -> None:
    """Train the paper's four models for several seeds each, and write its table."""
    folder = out or new_run_folder("reproduce")
    with running(resumable_in=folder):
        import sort_of_clevr as soc
        from apps.progress import TrainingProgress, clock, progress_bar
        from sort_of_clevr.comparison import SCORES, percent

        plan = soc.protocol(protocol, seeds, **given(epochs=epochs, train_scenes=train_scenes))
        with progress_bar() as bar:
            results = soc.reproduce(
                plan,
                folder,
                lambda runs, seconds: note(f"{runs} runs to go in {folder}. Expect about {clock(seconds)}."),
                lambda run: [TrainingProgress(bar, run.epochs, f"Training {run.model} with seed {run.seed}")],
            )
        show_table(
            ("Model", "Non-relational", "Relational", "Combined", "Paper's relational"),
            (
                (model, *(percent(row["test"][name]) for name in SCORES), percent(row["paper"]["relational"]))
                for model, row in results["models"].items()
            ),
        )
        say(f"{len(results['departures'])} settings depart from the paper's; results.md lists them.")
        say(f"In {folder}: results.md, results.json, results.png, and a folder for each run")
