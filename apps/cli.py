"""The command's entry point. Nothing imports Keras until a command runs, so that --help is quick."""

import os
import sys
from typing import Annotated, Literal

import typer

from apps.commands.ask import ask
from apps.commands.classify import classify
from apps.commands.demo import demo
from apps.commands.embed import embed
from apps.commands.evaluate import evaluate
from apps.commands.export import export
from apps.commands.finetune import finetune
from apps.commands.generate import generate
from apps.commands.reproduce import reproduce
from apps.commands.train import train
from apps.commands.tune import tune
from apps.console import complain

app = typer.Typer(
    help="DenseNets on Keras 3: classify images, and answer questions about them.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # The boxed layout breaks long words, and puts a type after every flag.
    context_settings={"max_content_width": 110},
)
for command in (train, tune, reproduce, finetune, evaluate, ask, generate, classify, embed, export, demo):
    app.command()(command)


@app.callback()
def choose_backend(
    backend: Annotated[
        Literal["tensorflow", "jax", "torch"] | None,
        typer.Option(help="Keras's backend, in place of KERAS_BACKEND."),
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
