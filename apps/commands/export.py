"""`keras-densenet export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from apps import options
from apps.console import say
from apps.options import given
from apps.runtime import native_output_silenced, running


def export(
    model: options.ModelFile,
    out: Annotated[Path, Option(help="A new path: a folder for saved_model, otherwise a file.")],
    format: Annotated[
        Literal["saved_model", "onnx", "litert"] | None, Option(help="The format. Without it, a SavedModel.")
    ] = None,
    scaling: options.Scaling = None,
) -> None:
    """Export a model for serving, and check the export."""
    with running(needs_tensorflow=False):
        import keras_densenet as kd
        from keras_densenet.utils.files import load_model

        source = load_model(model)
        with native_output_silenced():
            difference = kd.export(source, out, **given(format=format), scaling=scaling)
        say(f"Wrote {out}. Its outputs are within {difference:.1e} of the model's.")
