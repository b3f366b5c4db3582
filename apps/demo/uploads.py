"""The pages for an uploaded image: a classifier's, and that of a model that reads questions."""

from pathlib import Path
from typing import Any

import gradio as gr

from apps.asking import reply_text
from apps.demo import parts
from apps.demo.models import Models


def classifier_page(models: Models) -> None:
    gr.Markdown("Drop in an image. Choose a label to see the regions that support it.")
    with gr.Row():
        with gr.Column(scale=2):
            file, problem = parts.upload(), parts.problem_box()
            labels = gr.Radio([], label="Most likely labels", interactive=True, elem_id="labels")
            present = parts.text_box("Present", visible=False)
        with gr.Column(scale=3):
            heat = parts.picture("Grad-CAM", elem_id="grad-cam")

    def classify(path: str | None, chosen: int | None = None) -> list[Any] | None:
        if path is None:
            return None
        reply, picture = models.classify(Path(path), explain=True, label=chosen)
        choices = [
            (f"{each['label']} ({each['probability']:.1%})", each["index"]) for each in reply["predictions"]
        ]
        found = gr.update(value=", ".join(reply["present"] or ["none"]), visible=reply["present"] is not None)
        return [gr.Radio(choices, value=choices[0][1] if chosen is None else chosen), found, picture]

    parts.on([file.change], classify, [file], [labels, present, heat], problem)
    parts.on([labels.input], classify, [file, labels], [labels, present, heat], problem)


def question_page(models: Models) -> None:
    gr.Markdown("Drop in an image, and ask about it as the model's training questions did.")
    with gr.Row():
        with gr.Column(scale=2):
            file, question = parts.upload(), gr.Textbox(label="Question", max_lines=1, submit_btn="Ask")
            problem, answer = parts.problem_box(), parts.text_box("The model's answer")
        with gr.Column(scale=3):
            heat = parts.picture("Where it looked", elem_id="looked")

    def ask(path: str | None, text: str | None) -> list[Any] | None:
        if path is None or not text:
            return None
        reply, picture = models.ask(Path(path), text, explain=True)
        unknown = ", ".join(reply["unknown_words"])
        return [reply_text(reply) + (unknown and f"\nLeft out, as never seen: {unknown}"), picture]

    parts.on([file.change, question.submit], ask, [file, question], [answer, heat], problem)
