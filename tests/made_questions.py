"""Questions whose answers depend on both the image and the order of the words."""

import csv

import numpy as np
from PIL import Image

HEADINGS = ("image", "question", "answer", "type")
TINY_QUESTIONS = {"blocks": (1,), "growth_rate": 8, "stem_filters": 8, "batch_size": 4, "epochs": 10}


def made_questions(folder, count=40):
    """Rows about images with a red and a blue half. Each image has two to four."""
    (folder / "images").mkdir(parents=True)
    random, rows = np.random.default_rng(0), []
    for index in range(count):
        left, right = ("red", "blue") if index % 2 else ("blue", "red")
        image = random.integers(0, 60, (32, 40, 3), "uint8")
        for half, colour in zip(np.split(image, 2, axis=1), (left, right), strict=True):
            half[..., 0 if colour == "red" else 2] += 190
        Image.fromarray(image).save(folder / (name := f"images/{index}.png"))
        rows += [
            (name, f"Is {left} left of {right}?", "yes", "order"),
            (name, f"Is {right} left of {left}?", "no", "order"),
            (name, "Which colour is on the left, please?", left, "colour"),
            (name, "Which colour is on the right?", right, "colour"),
        ][: 2 + index % 3]
    return rows


def write_table(folder, rows, headings=HEADINGS, name="questions.csv", **dialect):
    with (folder / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([headings, *rows])
    return folder / name
