"""`keras-densenet classify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from apps import options
from apps.console import complain, say, show_json
from apps.options import explanation_folder, given
from apps.runtime import running


def classify(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files, or folders of them.")],
    model: Annotated[
        Path | None, Option(help="A classifier's .keras file. By default, DenseNet-121.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="DenseNet-121's weights: a Hugging Face name or a file.")
    ] = None,
    top: Annotated[int | None, Option(min=1, help="The number of labels for each image.")] = None,
    explain: options.Explain = False,
    out: options.ExplainFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the most likely labels of images."""
    if model and weights:
        raise BadParameter("Give --model or --weights, not both.")
    folder = explanation_folder(explain, out)
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.utils.files import load_model

        classifier = load_model(model) if model else kd.DenseNet121(**given(weights=weights))
        classified, failed = [], False
        for result in kd.classify(classifier, images, **given(top=top), explain=folder):
            if result.error:
                complain(result.error)
                failed = True
            elif as_json:
                classified.append(given(**asdict(result)))
            else:
                lines = [f"  {each.probability:6.1%}  {each.label}" for each in result.predictions]
                drawn = [f"  Wrote {result.explanation}"] if result.explanation else []
                say("\n".join([result.path, *lines, *drawn]))
        if as_json:
            show_json(classified)
        if failed:
            raise Exit(1)
