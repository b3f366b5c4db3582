"""`keras-densenet tune`."""

import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Context, Option

from apps import options
from apps.console import note, say, show_contents, show_json, show_table
from apps.options import given
from apps.runtime import new_run_folder, running

LEADERBOARD_ROWS = 10


def tune(
    context: Context,
    out: options.RunFolder = None,
    tuner: Annotated[
        Literal["bayesian", "hyperband", "random"] | None, Option(help="How trials are chosen.")
    ] = None,
    max_trials: Annotated[int | None, Option(help="A cap on the number of trials.")] = None,
    growth_rates: Annotated[str | None, Option(help="The candidates, between commas.")] = None,
    dilation_bases: Annotated[str | None, Option(help="The candidates; 1 is undilated.")] = None,
    dropouts: Annotated[str | None, Option(help="The candidates, between commas.")] = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    show_settings: options.ShowSettings = False,
    data: options.DataFile = None,
    ternary: options.Ternary = None,
    image_size: options.ImageSize = None,
    train_scenes: options.TrainScenes = None,
    epochs: Annotated[int | None, Option(help="The most epochs for one model.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    workers: Annotated[int | None, Option(help="The trials that run at once on this machine.")] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Accept other machines' workers. No authentication.")
    ] = None,
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Work for the chief there, whose folder is --out.")
    ] = None,
) -> None:
    """Search growth rate, dilation base and dropout.

    The best relational validation accuracy wins. To see the settings and candidates that you leave
    out, add --show-settings.
    """
    candidates = given(
        growth_rate=_numbers("--growth-rates", growth_rates, int),
        dilation_base=_numbers("--dilation-bases", dilation_bases, int),
        dropout=_numbers("--dropouts", dropouts, float),
    )
    if join and {name for name, value in context.params.items() if value} != {"join", "out"}:
        raise BadParameter("--join takes --out and nothing else: the chief's folder has the settings.")
    folder = out or new_run_folder("tune")
    with running(resumable_in=folder):
        import sort_of_clevr as soc
        import tuning
        from apps import settings
        from tuning.default_task import trial_recipe

        if join:
            tuning.join(join, folder)
            return say("The search has ended.")
        changes = settings.from_options(soc.Recipe, context.params)
        recipe = trial_recipe(**changes)
        searched = dict.fromkeys(candidates.keys() & changes.keys(), "it is searched")
        settings.check_all_used(recipe.unused_settings() | searched)
        candidates |= {name: [changes[name]] for name in tuning.SearchSpace().candidates() if name in changes}
        choices = given(tuner=tuner, max_trials=max_trials)
        search = tuning.Search(recipe, tuning.SearchSpace(**candidates), **choices)
        if show_settings:
            return show_json(asdict(search))
        _search(search, folder, **given(workers=workers, listen=listen))
        again = [
            f"--set={name}={changes[name]}" for name in changes.keys() & {"data", "ternary", "image_size"}
        ]
        again = ["keras-densenet", "train", "--hyperparameters", str(folder / "best.json"), *sorted(again)]
        return say(f"To train it in full: {shlex.join(again)}")


def _numbers(option: str, text: str | None, kind: Callable[[str], float]) -> list[float] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(
            f"{option} takes {'whole ' * (kind is int)}numbers between commas, not {text!r}."
        ) from None


def _search(search: Any, folder: Path, **parallelism: Any) -> None:
    import tuning
    from apps.progress import progress_bar
    from tuning.report import ranked, read_trials
    from tuning.settings import hypermodel_for

    task, searched = hypermodel_for(search).task, list(search.space.candidates())

    def outcome(result: dict[str, Any]) -> str:
        return (
            f"failed: {result['error']}" if "error" in result else f"{result['validation'][task.score]:.2%}"
        )

    def progress(result: dict[str, Any] | None, done: int, planned: int) -> None:
        bar.update(row, completed=done, total=planned)
        if result is None:
            return note(f"{done}/{planned} trials done in {folder}, from {task.describe()}")
        values = ", ".join(f"{name} {result[name]}" for name in ("trial", *searched))
        return note(f"{done}/{planned}  {values}: {outcome(result)} in {result['seconds']:.0f} s")

    with progress_bar() as bar:
        row = bar.add_task("trials")
        best = tuning.search(search, folder, progress=progress, **parallelism)
    columns = ("trial", *searched, "epochs", "parameters")
    leaders = ranked(read_trials(folder), task.score)[:LEADERBOARD_ROWS]
    headings = [name.replace("_", " ").capitalize() for name in (*columns, task.score)]
    show_table(headings, ([*(each[name] for name in columns), outcome(each)] for each in leaders))
    scores = ", ".join(f"{best['test'][name]:.2%} {name.replace('_', '-')}" for name in task.curves)
    say(f"Trial {best['trial']} wins on validation. On test: {scores}.")
    show_contents(folder)
