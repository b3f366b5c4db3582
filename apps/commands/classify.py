"""`keras-densenet classify`."""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Exit, Option

from apps import options
from apps.console import complain, say, show_json
from apps.options import explanation_folder, given, table_options
from apps.runtime import running


def classify(
    context: Context,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", help="Image files, or folders or CSV files of them.")
    ],
    model: Annotated[
        Path | None, Option(help="A classifier's .keras file. By default, DenseNet-121.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="DenseNet-121's weights: a Hugging Face name or a file.")
    ] = None,
    top: Annotated[int | None, Option(min=1, help="The number of labels for each image.")] = None,
    activation: Annotated[
        Literal["softmax", "sigmoid"] | None,
        Option(help="With --weights: one class for an image, or several."),
    ] = None,
    scaling: options.Scaling = None,
    label: Annotated[str | None, Option(help="The label that --explain explains, if not the first.")] = None,
    explain: options.Explain = False,
    out: Annotated[
        Path | None,
        Option(help="A new .csv file for the predictions; with --explain, the folder for heat maps."),
    ] = None,
    path_column: options.PathColumn = None,
    image_folder: options.ImageFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the most likely labels of images."""
    if model and weights:
        raise BadParameter("Give --model or --weights, not both.")
    if (activation and not weights) or (label and not explain):
        raise BadParameter("--activation goes with --weights, and --label with --explain.")
    table = out if out and out.suffix.lower() == ".csv" else None
    if table and (explain or as_json or top):
        raise BadParameter("A .csv file has every score, so it does not go with --explain, --json or --top.")
    folder = None if table else explanation_folder(explain, out)
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.classifier.prediction import classify_to_table
        from keras_densenet.utils.files import load_model

        classifier = load_model(model) if model else _with_weights(weights, activation)
        columns = kd.Columns(**table_options(context.params))
        if table:
            faults = classify_to_table(classifier, images, table, scaling, columns)
            for fault in faults:
                complain(fault)
            say(f"Wrote {table}")
            raise Exit(int(bool(faults)))
        classified, failed = [], False
        for result in kd.classify(
            classifier,
            images,
            **given(top=top),
            explain=folder,
            scaling=scaling,
            label=label,
            columns=columns,
        ):
            if result.error:
                complain(result.error)
                failed = True
            elif as_json:
                classified.append(given(**asdict(result)))
            else:
                lines = [f"  {each.probability:6.1%}  {each.label}" for each in result.predictions]
                lines += (
                    [] if result.present is None else [f"  Present: {', '.join(result.present) or 'none'}"]
                )
                drawn = [f"  Wrote {result.explanation}"] if result.explanation else []
                say("\n".join([result.path, *lines, *drawn]))
        if as_json:
            show_json(classified)
        if failed:
            raise Exit(1)


def _with_weights(weights: str | None, activation: str | None) -> Any:
    """DenseNet-121, with the head that the weights have."""
    import keras_densenet as kd
    from keras_densenet.models.pretrained import TORCH_SUFFIXES, open_weights
    from keras_densenet.models.spec import classifier_spec
    from keras_densenet.utils.files import load_model

    suffix = Path(weights or "").suffix.lower()
    if weights and not activation and suffix == ".keras" and Path(weights).is_file():
        with contextlib.suppress(kd.InputError):  # One from keras.applications is no model of ours.
            classifier_spec(model := load_model(weights))
            return model
    if weights and not activation and suffix in (".safetensors", *TORCH_SUFFIXES):
        source = open_weights(weights, (), None)
        if source.sequential_head and source.classes() > 1:
            raise kd.InputError(
                f"{weights} does not show its head's activation. Give --activation sigmoid for several "
                "labels an image, as in CheXNet, or softmax for one."
            )
    return kd.DenseNet121(**given(weights=weights, classifier_activation=activation))
