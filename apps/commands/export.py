"""`keras-densenet export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Context, Option

from apps import options
from apps.console import say, show_int8_report, show_json
from apps.options import given, refuse_given, table_options
from apps.runtime import import_quietly, native_output_silenced, running


def export(
    context: Context,
    model: options.ModelFile,
    out: Annotated[Path, Option(help="A new path: a folder for saved_model, otherwise a file.")],
    format: Annotated[
        Literal["saved_model", "onnx", "litert"] | None, Option(help="The format. Without it, a SavedModel.")
    ] = None,
    scaling: options.Scaling = None,
    int8: Annotated[bool, Option("--int8", help="Quantise to 8 bits, as ONNX or LiteRT.")] = False,
    calibrate: Annotated[
        Path | None,
        Option(
            metavar="DATA",
            help="For --int8, data as `classify` or `evaluate` reads it. "
            "A Sort-of-CLEVR model gets generated scenes without it.",
        ),
    ] = None,
    as_json: options.AsJson = False,
    positive: options.Positive = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    multi_label: options.MultiLabel = False,
    uncertain: options.Uncertain = None,
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    split_column: options.SplitColumn = None,
    image_folder: options.ImageFolder = None,
) -> None:
    """Export a model for serving, and check the export."""
    if not calibrate:
        own = ("model", "out", "format", "scaling", "int8", "as_json")
        refuse_given(
            context.params, [name for name in context.params if name not in own], "goes with --calibrate"
        )
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.models.spec import reads_vectors
        from keras_densenet.utils.files import load_model

        source = load_model(model)
        takes_scenes = int8 and reads_vectors(source)
        with native_output_silenced():
            result = kd.export(
                source,
                out,
                **given(format=format),
                scaling=scaling,
                int8=int8,
                calibrate=_scenes(source, calibrate) if takes_scenes else calibrate,
                columns=kd.Columns(**table_options(context.params)),
                positive=positive,
            )
        if as_json:
            show_json(asdict(result) if isinstance(result, kd.Int8Report) else {"difference": result})
        elif isinstance(result, kd.Int8Report):
            show_int8_report(asdict(result))
            say(f"Wrote {out}.")
        else:
            say(f"Wrote {out}. Its outputs are within {result:.1e} of the model's.")


def _scenes(model: Any, data: Path | None) -> Any:
    import_quietly("tensorflow")
    import sort_of_clevr as soc
    from sort_of_clevr.scoring import check_fit, data_settings_of

    scenes = soc.read_dataset(data, "train") if data else soc.dataset("validation", **data_settings_of(model))
    check_fit(model, scenes)
    return scenes
