"""`keras-densenet evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

from apps import options
from apps.console import show_accuracy, show_answer_scores, show_class_scores, show_contents, show_json
from apps.options import given, refuse_given, table_options
from apps.runtime import import_quietly, new_run_folder, running


def evaluate(
    context: Context,
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A .keras file. By default, the shipped model.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(
            help="Data of the kind that the model was trained on, as `finetune` or `train` reads it. "
            "A Sort-of-CLEVR model is scored on generated scenes without it."
        ),
    ] = None,
    split: Annotated[
        Literal["train", "validation", "test"] | None,
        Option(help="The split to score, by default test. validation may be one that the run held out."),
    ] = None,
    seed: Annotated[
        int | None, Option(help="The seed of the scenes. Give a run's seed to repeat its scores.")
    ] = None,
    ternary: Annotated[
        bool, Option("--ternary", help="In place of MODEL, the shipped model for ternary questions.")
    ] = False,
    scaling: options.Scaling = None,
    positive: options.Positive = None,
    out: Annotated[
        Path | None,
        Option(
            help="For your own questions, a new folder for predictions and mistakes. By default, under runs/."
        ),
    ] = None,
    as_json: options.AsJson = False,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    multi_label: options.MultiLabel = False,
    uncertain: options.Uncertain = None,
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    type_column: options.TypeColumn = None,
    split_column: options.SplitColumn = None,
    image_folder: options.ImageFolder = None,
) -> None:
    """Score a model on Sort-of-CLEVR or on your own data."""
    if data and seed:
        raise BadParameter("--seed is for generated scenes, so it does not go with --data.")
    if model and ternary:
        raise BadParameter("--ternary chooses a shipped model, so it does not go with MODEL.")
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.models.spec import answers_questions, reads_words
        from keras_densenet.utils.files import load_model

        loaded = load_model(model) if model else None
        if model and reads_words(loaded):
            return _on_questions(loaded, model, data, context.params)
        refuse_given(context.params, ["out"], "is for a model that was trained on your own questions")
        if loaded and not answers_questions(loaded):
            if data is None:
                raise kd.InputError(
                    f"{model} is a classifier. Give --data, a folder or a CSV file of images."
                )
            columns = kd.Columns(**table_options(context.params))
            scores = kd.evaluate(
                loaded, data, split, columns, scaling=scaling, positive=positive, run=model and model.parent
            )
            show, split_name = show_class_scores, scores["split"]
        elif table_options(context.params) or scaling or positive:
            raise BadParameter("--scaling, --positive and the options for a CSV file are for a classifier.")
        else:
            scores = _on_scenes(loaded, data, split or "test", seed, ternary)
            show, split_name = show_accuracy, split or "test"
        return show_json(scores) if as_json else show(split_name, scores)


def _on_questions(model: Any, path: Path, data: Path | None, params: Mapping[str, Any]) -> None:
    import keras_densenet as kd

    refuse_given(params, ("scaling", "positive"), "is for a classifier")
    if data is None:
        raise kd.InputError(f"{path} answers questions of your own. Give --data, a table of them.")
    folder, columns = Path(params["out"] or new_run_folder("evaluate")), kd.Columns(**table_options(params))
    scores = kd.evaluate_questions(model, data, params["split"], columns, out=folder, run=path.parent)
    if params["as_json"]:
        return show_json(scores | {"folder": str(folder)})
    show_answer_scores(scores["split"], scores)
    return show_contents(folder)


def _on_scenes(model: Any, data: Path | None, split: str, seed: int | None, ternary: bool) -> dict[str, Any]:
    import_quietly("tensorflow")
    import sort_of_clevr as soc
    from sort_of_clevr.questions import WIDE
    from sort_of_clevr.scoring import data_settings_of
    from sort_of_clevr.task import EVALUATION_BATCH_SIZE

    if data:
        stored = soc.read_dataset(data, split, EVALUATION_BATCH_SIZE)
        ternary = ternary or stored.element_spec[0]["questions"].shape[-1] == WIDE
        return soc.evaluate(model or soc.pretrained_model(ternary), stored)
    model = model or soc.pretrained_model(ternary)
    return soc.evaluate(
        model,
        soc.dataset(
            split, EVALUATION_BATCH_SIZE, augment=False, **given(seed=seed), **data_settings_of(model)
        ),
    )
