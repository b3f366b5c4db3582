"""`keras-densenet tune`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from apps.options import DataFile, ImageSize, Precision, Preset, RunFolder, Seed, Ternary, given
from apps.runtime import new_run_folder, running
from apps.terminal import note, say, show_table
from apps.train_command import note_missing_symmetries

LEADERBOARD_ROWS = 10
PARALLEL = "Parallel trials"


def tune(
    tuner: Annotated[
        Literal["bayesian", "hyperband", "random"] | None,
        Option(help="How trials are chosen.", show_default="bayesian"),
    ] = None,
    max_trials: Annotated[
        int | None, Option(help="A cap on trials.", show_default="10, or all of Hyperband's")
    ] = None,
    epochs: Annotated[int | None, Option(help="The most epochs for one model.", show_default="4")] = None,
    train_scenes: Annotated[
        int | None, Option(help="Training scenes for each trial.", show_default="2450")
    ] = None,
    preset: Preset = None,
    data: DataFile = None,
    ternary: Ternary = None,
    image_size: ImageSize = None,
    growth_rates: Annotated[str | None, Option(help="Candidates.", show_default="16,24,32")] = None,
    dilation_bases: Annotated[
        str | None, Option(help="Candidates; 1 is undilated.", show_default="1,2,3")
    ] = None,
    dropouts: Annotated[str | None, Option(help="Candidates.", show_default="0,0.05,0.2")] = None,
    precision: Precision = None,
    seed: Seed = 0,
    out: RunFolder = None,
    workers: Annotated[int, Option(help="Trials at once on this machine.", rich_help_panel=PARALLEL)] = 1,
    listen: Annotated[
        str | None,
        Option(help="HOST:PORT for other machines' workers. No authentication.", rich_help_panel=PARALLEL),
    ] = None,
    join: Annotated[
        str | None,
        Option(help="Work for the chief at HOST:PORT, whose folder is --out.", rich_help_panel=PARALLEL),
    ] = None,
) -> None:
    """Search growth rate, dilation base and dropout for the best relational validation accuracy."""
    candidates = given(
        growth_rate=_numbers("--growth-rates", growth_rates, int),
        dilation_base=_numbers("--dilation-bases", dilation_bases, int),
        dropout=_numbers("--dropouts", dropouts, float),
    )
    changes = given(preset=preset, epochs=epochs, train_scenes=train_scenes, precision=precision)
    changes |= given(data=data, ternary=ternary, image_size=image_size)
    choices = given(tuner=tuner, max_trials=max_trials)
    if join and (out is None or candidates or changes or choices or seed or listen or workers != 1):
        raise BadParameter("--join takes --out and nothing else: the chief's folder has the settings.")
    folder = out or new_run_folder("tune")
    with running(resumable_in=folder):
        import sort_of_clevr as soc
        import tuning
        from apps.progress import progress_bar
        from tuning.settings import TRIAL_BUDGET

        if join:
            tuning.join(join, folder)
            say("The search has ended.")
            return
        changes = TRIAL_BUDGET | changes
        recipe = soc.recipe(seed=seed, **changes)
        note_missing_symmetries(recipe)
        settings = tuning.Search(recipe, tuning.SearchSpace(**candidates), **choices)
        with progress_bar() as bar:
            task = bar.add_task("trials")

            def progress(result: dict[str, Any] | None, done: int, planned: int) -> None:
                bar.update(task, completed=done, total=planned)
                if result is None:
                    note(f"A {settings.tuner} search in {folder}: {done} of {planned} trials done")
                else:
                    note(f"{done}/{planned}  {_trial_line(result)}")

            best = tuning.search(settings, folder, workers, listen, progress)
        _show_outcome(folder, best, tuning.ranked(tuning.read_results(folder)))
        again = ["keras-densenet", "train", "--hyperparameters", folder / "best.json"]
        for option, value in given(data=data, image_size=image_size).items():
            again += [f"--{option.replace('_', '-')}", value]
        say(f"To train it in full: {shlex.join(map(str, again + ['--ternary'] * bool(ternary)))}")


def _numbers(option: str, text: str | None, kind: Callable[[str], float]) -> list[float] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(
            f"{option} takes {'whole ' * (kind is int)}numbers between commas, not {text!r}."
        ) from None


def _trial_line(result: dict[str, Any]) -> str:
    values = "trial {trial}: growth {growth_rate}, dilation {dilation_base}, dropout {dropout}".format(
        **result
    )
    if "error" in result:
        return f"{values}: failed: {result['error']}"
    return f"{values}: relational {result['validation']['relational']:.1%} in {result['seconds']:.0f} s"


def _show_outcome(folder: Path, best: dict[str, Any], leaders: list[dict[str, Any]]) -> None:
    plain = ("trial", "growth_rate", "dilation_base", "dropout", "epochs")
    show_table(
        ("Trial", "Growth", "Dilation", "Dropout", "Epochs", "Parameters", "Relational"),
        (
            (
                *(result[name] for name in plain),
                f"{result['parameters']:,}",
                f"{result['validation']['relational']:.2%}",
            )
            for result in leaders[:LEADERBOARD_ROWS]
        ),
    )
    families = [name for name in best["validation"] if name != "combined"]
    scores = ", ".join(f"{best['test'][name]:.2%} {name.replace('_', '-')}" for name in families)
    say(f"Trial {best['trial']} wins on validation. On test: {scores}.")
    say(f"In {folder}: best.json, model.keras, trials.csv, hyperparameters.png, tensorboard/")
