"""The commands that work with a finished model of any kind."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from apps.options import AsJson, Explain, ExplainFolder, ModelFile, explanation_folder, given
from apps.runtime import native_output_silenced, running
from apps.terminal import complain, say, show_json


def classify(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files, or folders of them.")],
    model: Annotated[
        Path | None, Option(help="A classifier's .keras file.", show_default="DenseNet-121")
    ] = None,
    weights: Annotated[
        str | None,
        Option(help="DenseNet-121's weights: a Hugging Face name or a file.", show_default="imagenet"),
    ] = None,
    top: Annotated[int, Option(min=1, help="Labels for each image.")] = 5,
    explain: Explain = False,
    out: ExplainFolder = None,
    as_json: AsJson = False,
) -> None:
    """Name what photos show."""
    if model and weights:
        raise BadParameter("Give --model or --weights, not both.")
    folder = explanation_folder(explain, out)
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.utils.files import load_model

        classifier = load_model(model) if model else kd.DenseNet121(weights=weights or "imagenet")
        classified, failed = [], False
        for result in kd.classify(classifier, images, top, folder):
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


def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="A new path: a folder for saved_model, otherwise a file.")],
    format: Annotated[
        Literal["saved_model", "onnx", "litert"], Option(help="What will run it.")
    ] = "saved_model",
) -> None:
    """Export a classifier or a VQA model for serving, and check the export against it."""
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.utils.files import load_model

        source = load_model(model)
        with native_output_silenced():
            difference = kd.export(source, out, format)
        say(f"Wrote {out}. Its outputs are within {difference:.1e} of the model's.")
