"""`keras-densenet train`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Context, Option

from apps import options
from apps.console import messages, results, show_accuracy, show_answer_scores, show_json, show_questions
from apps.options import refuse_given, table_options
from apps.runtime import import_quietly, new_run_folder, running
from apps.training import chosen_devices, leaving_job_on_failure, run_task

FOR_SCENES = ("preset", "model", "ternary", "train_scenes")


def train(
    context: Context,
    out: options.RunFolder = None,
    preset: options.Preset = None,
    model: Annotated[
        Literal["dilated-densenet", "densenet", "cnn-mlp", "cnn-rn"] | None,
        Option(help="densenet has dilation base 1. The last two are the paper's baselines."),
    ] = None,
    assignments: options.Assignments = None,
    hyperparameters: options.Hyperparameters = None,
    show_settings: options.ShowSettings = False,
    data: Annotated[
        Path | None,
        Option(
            help="Your own questions: a CSV or JSON file of image, question and answer, or the folder of "
            "CLEVR or easy-VQA. Or scenes: an .npz from `generate`, or the common generator's pickle."
        ),
    ] = None,
    dry_run: options.DryRun = False,
    as_json: options.DryRunJson = False,
    weights: Annotated[
        str | None, Option(help="For your own photos: imagenet, for a frozen DenseNet-121 as the stem.")
    ] = None,
    ternary: options.Ternary = None,
    image_size: options.AnyImageSize = None,
    train_scenes: options.TrainScenes = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    learning_rate: options.LearningRate = None,
    growth_rate: Annotated[int | None, Option(help="The channels that each layer adds.")] = None,
    dilation_base: Annotated[
        int | None, Option(help="Layer i of a stage has the dilation rate base ** i.")
    ] = None,
    dropout: Annotated[float | None, Option(help="The dropout rate after each convolution.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    path_column: options.PathColumn = None,
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    type_column: options.TypeColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    image_folder: options.ImageFolder = None,
    distribute: options.Distribute = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Train and test a model on Sort-of-CLEVR or your own questions.

    To see the settings that you leave out, add --show-settings.
    """
    if as_json and not dry_run:
        raise BadParameter("--json goes with --dry-run.")
    folder = out or new_run_folder("train")
    with leaving_job_on_failure(coordinator), running(resumable_in=folder, needs_tensorflow=False):
        from keras_densenet.questions.reading import is_table

        if data and (data.is_dir() or is_table(data)):
            _on_questions(context.params, data, folder)
        else:
            _on_scenes(context.params, folder)


def _on_scenes(params: Mapping[str, Any], folder: Path) -> None:
    import_quietly("tensorflow")
    import sort_of_clevr as soc
    from apps import settings

    if params["data"] and not Path(params["data"]).exists():
        raise BadParameter(f"{params['data']} does not exist.")
    for_questions = ["dry_run", "weights", *(name for name in params if table_options({name: params[name]}))]
    refuse_given(params, for_questions, "goes with a table of questions as --data")
    stored = settings.from_file(soc.Recipe, params["hyperparameters"] and Path(params["hyperparameters"]))
    changes = settings.from_options(soc.Recipe, params)
    if changes.get("model") == "densenet":  # The undilated control of a search's winner.
        stored.pop("dilation_base", None)
    recipe = soc.recipe(**stored | changes)
    settings.check_all_used(recipe.unused_settings())
    if params["show_settings"]:
        return show_json(asdict(recipe))
    devices = chosen_devices(params)
    return run_task(soc.SortOfClevrTask(recipe).for_folder(folder), folder, devices, show_accuracy)


def _on_questions(params: Mapping[str, Any], data: Path, folder: Path) -> None:
    import keras_densenet as kd
    from apps import settings
    from keras_densenet.questions.task import QuestionsTask

    refuse_given(params, FOR_SCENES, "is for Sort-of-CLEVR, not for your own questions")
    stored = settings.from_file(
        kd.QuestionTraining, params["hyperparameters"] and Path(params["hyperparameters"])
    )
    training = kd.QuestionTraining(**stored | settings.from_options(kd.QuestionTraining, params))
    settings.check_all_used(training.unused_settings())
    if params["show_settings"]:
        return show_json(asdict(training))
    devices = chosen_devices(params)
    task = QuestionsTask(data, training, kd.Columns(**table_options(params)))
    if params["dry_run"]:
        return show_json(task.summary()) if params["as_json"] else show_questions(task.summary(), results)
    show_questions(task.summary(), messages)
    return run_task(task, folder, devices, show_answer_scores)
