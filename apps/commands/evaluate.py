"""`keras-densenet evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

from apps import options
from apps.console import show_accuracy, show_class_scores, show_json
from apps.options import given, table_options
from apps.runtime import import_quietly, running


def evaluate(
    context: Context,
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A .keras file. By default, the shipped model.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(
            help="For a classifier, a folder or a CSV file, as for `finetune`. "
            "Otherwise an .npz or a pickle, in place of generated scenes."
        ),
    ] = None,
    split: Annotated[
        Literal["train", "validation", "test"] | None,
        Option(help="The split to score, by default test. validation may be one that finetune held out."),
    ] = None,
    seed: Annotated[
        int | None, Option(help="The seed of the scenes. Give a run's seed to repeat its scores.")
    ] = None,
    ternary: Annotated[
        bool, Option("--ternary", help="In place of MODEL, the shipped model for ternary questions.")
    ] = False,
    scaling: options.Scaling = None,
    positive: Annotated[
        str | None, Option(help="For a model with one unit, the class that it says yes to.")
    ] = None,
    as_json: options.AsJson = False,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    multi_label: options.MultiLabel = False,
    uncertain: options.Uncertain = None,
    split_column: options.SplitColumn = None,
    image_folder: options.ImageFolder = None,
) -> None:
    """Score a model on Sort-of-CLEVR, or on your own images."""
    if data and seed:
        raise BadParameter("--seed is for generated scenes, so it does not go with --data.")
    if model and ternary:
        raise BadParameter("--ternary chooses a shipped model, so it does not go with MODEL.")
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.models.spec import answers_questions
        from keras_densenet.utils.files import load_model

        loaded = load_model(model) if model else None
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
        if as_json:
            show_json(scores)
        else:
            show(split_name, scores)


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
