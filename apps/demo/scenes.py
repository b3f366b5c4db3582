"""The Sort-of-CLEVR page."""

import secrets
import tempfile
from pathlib import Path
from typing import Any

import gradio as gr

from apps.asking import reply_text
from apps.demo import parts
from apps.demo.board import Board
from apps.demo.models import Models
from keras_densenet import InputError
from sort_of_clevr.language import FORMS, phrase
from sort_of_clevr.questions import every_question
from sort_of_clevr.scenes import IMAGE_SIZE
from sort_of_clevr.scoring import data_settings_of


def scene_page(models: Models, page: gr.Blocks) -> None:
    task = data_settings_of(models.model) if models.model else {"ternary": True, "image_size": IMAGE_SIZE}
    first = Board.random(task["image_size"], seed=0)
    board = gr.State(first)
    gr.Markdown(
        "Click an object to select it. Then click it again to change its shape, or elsewhere to move it."
    )
    with gr.Row():
        with gr.Column(scale=2):
            scene = parts.picture("Scene", value=first.shown(), elem_id="scene")
            new = gr.Button("New scene")
        with gr.Column(scale=3):
            question = gr.Dropdown(
                [phrase(each) for each in every_question(bool(task["ternary"]))],
                value=FORMS["closest"].format("red"),
                label="Question",
                info="Pick one, or type one and press Enter.",
                allow_custom_value=True,
            )
            problem = parts.problem_box()
            with gr.Row():
                answers = [
                    parts.text_box(name, min_width=120) for name in ("The model's answer", "The true answer")
                ]
            heat = parts.picture("Where it looked", elem_id="looked")

    def click(current: Board, event: gr.SelectData) -> list[Any]:
        try:
            edited = current.clicked(*event.index)
        except InputError as error:
            return [gr.skip(), gr.skip(), gr.update(value=str(error), visible=True)]
        return [edited, edited.shown(), gr.skip()]

    def draw() -> list[Any]:
        return [drawn := Board.random(first.size, secrets.randbits(31)), drawn.shown()]

    def ask(current: Board, text: str | None) -> list[Any] | None:
        if not text:
            return None
        with tempfile.TemporaryDirectory() as folder:
            current.pixels().save(file := Path(folder, "scene.png"))
            reply, picture = models.ask(file, text, explain=True, clean=False)
        return [reply_text(reply), current.true_answer(text), picture]

    scene.select(click, [board], [board, scene, problem], trigger_mode="multiple", show_progress="hidden")
    new.click(draw, None, [board, scene], show_progress="hidden")
    parts.on([page.load, board.change, question.change], ask, [board, question], [*answers, heat], problem)
