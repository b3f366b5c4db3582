"""`keras-densenet tune`."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Context, Option

from apps import options
from apps.console import (
    messages,
    note,
    say,
    show_contents,
    show_json,
    show_questions,
    show_summary,
    show_table,
)
from apps.options import given, table_options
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
    search: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUES", help="Also search any setting: dropout=0,0.1 or learning_rate=1e-4:1e-2."
        ),
    ] = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    show_settings: options.ShowSettings = False,
    data: Annotated[
        Path | None,
        Option(help="Your own images, as for `finetune`; or questions or scenes, as for `train`."),
    ] = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    ternary: options.Ternary = None,
    image_size: options.AnyImageSize = None,
    train_scenes: options.TrainScenes = None,
    epochs: Annotated[int | None, Option(help="The most epochs for one model.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    multi_label: options.MultiLabel = False,
    uncertain: options.Uncertain = None,
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    type_column: options.TypeColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    image_folder: options.ImageFolder = None,
    workers: Annotated[int | None, Option(help="The trials that run at once on this machine.")] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Accept other machines' workers. No authentication.")
    ] = None,
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Work for the chief there, whose folder is --out.")
    ] = None,
) -> None:
    """Search for the settings with the best validation score.

    By default: growth rate, dilation base and dropout; for a classifier from pretrained weights,
    learning rate and dropout. To see the settings and candidates that you leave out, add --show-settings.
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
        import tuning

        if join:
            tuning.join(join, folder)
            return say("The search has ended.")
        plan, again = _plan(context.params, data, candidates)
        plan = replace(plan, **given(tuner=tuner, max_trials=max_trials))
        if show_settings:
            return show_json(
                {"recipe": asdict(plan.recipe), "space": plan.space.as_json(), "tuner": plan.tuner}
            )
        _search(plan, folder, **given(workers=workers, listen=listen))
        again = ["keras-densenet", *again, "--hyperparameters", str(folder / "best.json")]
        return say(f"To train it in full: {shlex.join(again)}")


def _plan(params: dict[str, Any], data: Path | None, candidates: dict[str, Any]) -> tuple[Any, list[str]]:
    """The search, and the command that trains on the same data."""
    import keras_densenet as kd
    import sort_of_clevr as soc
    import tuning
    from apps import settings
    from keras_densenet.questions.reading import holds_questions, is_table
    from tuning.default_task import trial_recipe
    from tuning.settings import default_space

    on_images = data and (data.is_dir() or is_table(data))
    table = table_options(params)
    foreign = ("preset", "ternary", "train_scenes") if on_images else ("weights", "resize")
    if any(params[name] is not None for name in foreign) or (table and not on_images):
        raise BadParameter(
            "--preset, --ternary and --train-scenes are for scenes; --weights, "
            "--resize and the options for a CSV file are for images."
        )
    kind: Any = soc.Recipe
    if data and on_images:
        kind = kd.QuestionTraining if holds_questions(data, kd.Columns(**table)) else kd.Finetuning
    changes = settings.from_options(kind, params)
    candidates |= settings.search_candidates(kind, params["search"] or ())
    settings.check_all_used(dict.fromkeys(candidates.keys() & changes.keys(), "it is searched"))
    recipe: Any = kind(**changes) if on_images else trial_recipe(**changes)
    defaults = default_space(recipe).candidates()
    space = tuning.SearchSpace.of(
        defaults | candidates | {name: [changes[name]] for name in defaults if name in changes}
    )
    if on_images:
        command = ["finetune"] if kind is kd.Finetuning else ["train", "--data"]
        again = [*command, str(data), *_table_flags(params)]
        return tuning.Search(recipe, space, data=data, columns=kd.Columns(**table)), again
    settings.check_all_used(recipe.unused_settings())
    again = [f"--set={name}={changes[name]}" for name in ("data", "ternary", "image_size") if name in changes]
    return tuning.Search(recipe, space), ["train", *again]


def _table_flags(params: dict[str, Any]) -> Iterator[str]:
    for name, values in params.items():
        if table_options({name: values}):
            flag = f"--{name.replace('_', '-')}"
            for value in values if isinstance(values, list | tuple) else [values]:
                yield flag if value is True else f"{flag}={value}"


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
    from keras_densenet.classifier.task import ClassifierTask
    from keras_densenet.questions.task import QuestionsTask
    from tuning.report import ranked, read_trials
    from tuning.settings import hypermodel_for

    hypermodel = hypermodel_for(search)
    task, searched = hypermodel.task, list(search.space.candidates())
    if isinstance(task, ClassifierTask):
        show_summary(task.summary(), messages)
    elif isinstance(task, QuestionsTask):
        show_questions(task.summary(), messages)

    def outcome(result: dict[str, Any]) -> str:
        return (
            f"failed: {result['error']}" if "error" in result else f"{result['validation'][task.score]:.2%}"
        )

    def progress(result: dict[str, Any] | None, done: int, planned: int) -> None:
        bar.update(row, completed=done, total=planned)
        if result is None:
            return note(f"{done}/{planned} trials done in {folder}, from {task.describe()}")
        values = ", ".join(f"{name} {_short(result[name])}" for name in ("trial", *searched))
        return note(f"{done}/{planned}  {values}: {outcome(result)} in {result['seconds']:.0f} s")

    with progress_bar() as bar:
        row = bar.add_task("trials")
        best = tuning.search(search, folder, progress=progress, hypermodel=hypermodel, **parallelism)
    columns = ("trial", *searched, "epochs", "parameters")
    leaders = ranked(read_trials(folder), task.score)[:LEADERBOARD_ROWS]
    headings = [name.replace("_", " ").capitalize() for name in (*columns, task.score)]
    show_table(headings, ([*(_short(each[name]) for name in columns), outcome(each)] for each in leaders))
    scores = {name: score for name in task.curves if (score := (best["test"] or {}).get(name)) is not None}
    on_test = ", ".join(f"{score:.2%} {name.replace('_', ' ')}" for name, score in scores.items())
    say(f"Trial {best['trial']} wins on validation." + f" On test: {on_test}." * bool(scores))
    show_contents(folder)


def _short(value: object) -> object:
    return f"{value:.3g}" if isinstance(value, float) else value
