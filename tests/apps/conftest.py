import sys

import pytest

import sort_of_clevr as soc
from apps.cli import main
from sort_of_clevr import pipeline, presets
from tests.helpers import TINY_RECIPE


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, with tiny presets. Returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(presets.PRESETS, "quick", soc.recipe(**TINY_RECIPE))
    monkeypatch.setitem(pipeline.SPLIT_SIZES, "test", 25)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keras-densenet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
