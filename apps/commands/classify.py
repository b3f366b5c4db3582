"""`keras-densenet classify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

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
    activation: Annotated[
        Literal["softmax", "sigmoid"] | None,
        Option(help="With --weights: one class for an image, or several."),
    ] = None,
    scaling: options.Scaling = None,
    label: Annotated[str | None, Option(help="The label that --explain explains, if not the first.")] = None,
    explain: options.Explain = False,
    out: options.ExplainFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the most likely labels of images."""
    if model and weights:
        raise BadParameter("Give --model or --weights, not both.")
    if (activation and not weights) or (label and not explain):
        raise BadParameter("--activation goes with --weights, and --label with --explain.")
    folder = explanation_folder(explain, out)
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.utils.files import load_model

        classifier = load_model(model) if model else _with_weights(weights, activation)
        classified, failed = [], False
        for result in kd.classify(
            classifier, images, **given(top=top), explain=folder, scaling=scaling, label=label
        ):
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


def _with_weights(weights: str | None, activation: str | None) -> Any:
    """DenseNet-121, with the head that the weights have."""
    import keras_densenet as kd
    from keras_densenet.models.pretrained import TORCH_SUFFIXES, open_weights

    suffix = Path(weights or "").suffix.lower()
    if weights and not activation and suffix in (".safetensors", *TORCH_SUFFIXES):
        source = open_weights(weights, (), None)
        if source.sequential_head and source.classes() > 1:
            raise kd.InputError(
                f"{weights} does not show its head's activation. Give --activation sigmoid for several "
                "labels an image, as in CheXNet, or softmax for one."
            )
    return kd.DenseNet121(**given(weights=weights, classifier_activation=activation))
