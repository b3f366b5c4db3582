"""What the pages share. Whatever comes from a model or a visitor is shown in a text box, never as markup."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from keras_densenet import DenseNetError


def text_box(label: str, **options: Any) -> gr.Textbox:
    return gr.Textbox(label=label, interactive=False, max_lines=12, **options)


def picture(label: str, **options: Any) -> gr.Image:
    return gr.Image(label=label, format="png", interactive=False, buttons=[], show_label=False, **options)


def problem_box() -> gr.Textbox:
    return text_box("Problem", visible=False, elem_classes="problem")


def upload() -> gr.File:
    """Not `gr.Image`, which would decode the file in its own way."""
    return gr.File(label="Image", height=150)


def on(
    triggers: Sequence[Any],
    work: Callable[..., Sequence[Any] | None],
    inputs: list[Any],
    outputs: list[Any],
    problem: gr.Textbox,
) -> None:
    """Run `work` on these events. If it returns nothing or fails, no earlier result stays on the page."""

    def run(*values: Any) -> list[Any]:
        try:
            results, message = work(*values), ""
        except DenseNetError as error:
            results, message = None, str(error)
        empty = [gr.Radio([], value=None) if isinstance(each, gr.Radio) else None for each in outputs]
        return [*(results or empty), gr.update(value=message, visible=bool(message))]

    gr.on(triggers, run, inputs, [*outputs, problem], trigger_mode="always_last", show_progress="minimal")
