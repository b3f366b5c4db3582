"""`keras-densenet reproduce`."""

from typing import Annotated, Literal

from typer import Option

from apps import options
from apps.console import note, say, show_contents, show_table
from apps.options import given
from apps.runtime import new_run_folder, running


def reproduce(
    protocol: Annotated[
        Literal["reduced", "cpu", "ablation", "paper"] | None,
        Option(
            help="reduced: small models. cpu: the paper's architectures, narrower. "
            "ablation: the two DenseNets on larger images. paper: for a GPU."
        ),
    ] = None,
    seeds: Annotated[int | None, Option(help="The number of runs of each model.")] = None,
    epochs: options.Epochs = None,
    train_scenes: options.TrainScenes = None,
    out: options.RunFolder = None,
) -> None:
    """Train the paper's four models, and write its table."""
    folder = out or new_run_folder("reproduce")
    with running(resumable_in=folder):
        import sort_of_clevr as soc
        from apps.progress import SCORES, TrainingProgress, clock, progress_bar
        from sort_of_clevr.paper.table import percent

        plan = soc.protocol(**given(name=protocol, seeds=seeds, epochs=epochs, train_scenes=train_scenes))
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
        show_contents(folder)
