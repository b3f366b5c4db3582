"""The command's entry point. Nothing imports Keras until a command runs, so that --help is quick."""

import os
import sys
from typing import Annotated, Literal

import typer

from apps import (
    evaluate_command,
    finetune_command,
    model_commands,
    reproduce_command,
    task_commands,
    train_command,
    tune_command,
)
from apps.terminal import complain

app = typer.Typer(
    help="DenseNets on Keras 3: classify photos, and answer questions about Sort-of-CLEVR scenes.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    train_command.train,
    tune_command.tune,
    reproduce_command.reproduce,
    finetune_command.finetune,
    evaluate_command.evaluate,
    task_commands.ask,
    task_commands.generate,
    model_commands.classify,
    model_commands.export,
):
    app.command()(command)


@app.callback()
def choose_backend(
    backend: Annotated[
        Literal["tensorflow", "jax", "torch"] | None,
        typer.Option(help="Keras's backend.", show_default="KERAS_BACKEND, as Keras reads it"),
    ] = None,
) -> None:
    if backend:
        os.environ["KERAS_BACKEND"] = backend


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="keras-densenet", standalone_mode=False))
    except typer.TyperException as error:
        complain(f"{error.format_message()} See --help.")
        sys.exit(2)
