"""`keras-densenet demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from apps import options
from apps.options import given
from apps.runtime import running


def demo(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A .keras file. By default, the shipped models and DenseNet-121."),
    ] = None,
    host: Annotated[
        str | None,
        Option(help="The address to listen on. With 0.0.0.0, anyone on the network can use the page."),
    ] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The port, or 0 for any free one.")] = None,
    browser: Annotated[bool | None, Option(help="Open the page in a browser, as is the default.")] = None,
    scaling: options.Scaling = None,
) -> None:
    """Try a model in the browser."""
    with running(needs_tensorflow=model is None):
        from apps.demo.launch import launch

        launch(model, scaling, **given(host=host, port=port, browser=browser))
