"""Runs each page's Python examples in order, on small splits, and parses its commands."""

import doctest
import inspect
import re
import shlex
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest
import typer
from PIL import Image

import keras_densenet as kd
import sort_of_clevr as soc
import tuning
from apps.cli import app
from docs import make_api
from sort_of_clevr import pipeline, presets
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = dict(make_api.public_objects())


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in pipeline.SPLIT_SIZES:
        monkeypatch.setitem(pipeline.SPLIT_SIZES, split, 64)
    monkeypatch.setitem(presets.PRESETS, "quick", soc.recipe(validation_scenes=25, test_scenes=25))

    def run(page):
        names = {}
        exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), names)
        return names

    return run


@pytest.mark.mainly
def test_the_readmes_example_learns(run_examples):
    history = run_examples(PAGES[0])["model"].history.history
    assert history["loss"][1] < history["loss"][0]
    assert {"non_relational", "relational", "combined", "val_relational"} <= set(history)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            id=page.name,
            marks=pytest.mark.mainly(on="tensorflow" if page.stem == "export" else "torch"),
        )
        for page in PAGES[1:]
        if blocks(page, "python")
    ],
)
def test_the_manuals_examples_run(run_examples, page):
    assert {"kd", "soc"} & set(run_examples(page))


@pytest.mark.once
def test_every_command_in_the_docs_parses():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("keras-densenet")]
    group = typer.main.get_command(app)
    parsed = set()
    for words in commands:
        name, *arguments = words[2:] if words[0] == "--backend" else words
        parsed.add(group.commands[name].make_context(name, arguments).info_name)
    assert parsed == set(group.commands)


@pytest.mark.once
def test_the_api_reference_is_current_and_every_function_has_an_example():
    assert make_api.PAGE.read_text("utf-8") == make_api.page(), "Run `make docs`."
    assert not [
        name for name, value in PUBLIC.items() if inspect.isfunction(value) and ">>>" not in value.__doc__
    ]


@pytest.mark.once(on="torch")
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in value.__doc__])
def test_a_docstrings_example_runs(run_examples, tiny_weights, name):
    for colour in ("blue", "red"):
        Path("photos", colour).mkdir(parents=True)
        for index in range(4):
            Image.new("RGB", (40 + index, 40), colour).save(f"photos/{colour}/{index}.png")
    rows = [f"{path},What colour is it?,{path.parent.name}\n" for path in Path("photos").glob("*/*")]
    Path("questions.csv").write_text("".join(["image,question,answer\n", *rows]))
    scenes = soc.Scenes([[(10, 10), (25, 12), (60, 60), (40, 40), (12, 60), (60, 10)]], [[0, 1, 0, 0, 1, 0]])
    Image.fromarray(soc.render(scenes)[0].numpy()).save("scene.png")
    model = kd.DenseNet((1,), 2, input_shape=(32, 32, 3), classes=2, labels=["blue", "red"])
    names = {"kd": kd, "soc": soc, "tuning": tuning, "keras": keras, "keras_tuner": keras_tuner, "np": np}
    example = doctest.DocTestParser().get_doctest(
        PUBLIC[name].__doc__, names | {"model": model, "scenes": scenes}, name, None, 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0
