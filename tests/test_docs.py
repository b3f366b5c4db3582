"""Runs each page's Python examples in order, on small splits, and parses its commands."""

import re
import shlex

import pytest
import typer

import sort_of_clevr as soc
from apps.cli import app
from sort_of_clevr import passes, presets
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in passes.SPLIT_SIZES:
        monkeypatch.setitem(passes.SPLIT_SIZES, split, 64)
    monkeypatch.setitem(presets.PRESETS, "quick", soc.recipe(validation_scenes=25, test_scenes=25))

    def run(page):
        names = {}
        exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), names)
        return names

    return run


@pytest.mark.once
def test_the_readmes_example_learns(run_examples):
    history = run_examples(PAGES[0])["model"].history.history
    assert history["loss"][1] < history["loss"][0]
    assert {"non_relational", "relational", "combined", "val_relational"} <= set(history)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=pytest.mark.once(on="tensorflow" if page.stem == "export" else "torch")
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
