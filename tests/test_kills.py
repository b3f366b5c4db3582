"""kill -9 at random moments. KERAS_DENSENET_KILLS=20 makes it thorough, and takes minutes."""

import json
import os
import random
import time
import zipfile

import pytest
from PIL import Image

import sort_of_clevr as soc
import tuning
from tests.helpers import TINY_RECIPE, start_python, wait_for
from tuning.report import read_trials

pytestmark = [pytest.mark.once(on="torch"), pytest.mark.slow]  # They choose their own backends.

THOROUGH = int(os.environ.get("KERAS_DENSENET_KILLS", 0))
KILLS = THOROUGH or 2
# Epochs of one step, so that much of the time goes into writing.
SHORT = {"train_scenes": 4, "validation_scenes": 4, "test_scenes": 8, "epochs": 12 * KILLS}


def read_whole(folder):
    """The content of every JSON file. It fails on any result that is half-written."""
    found = {}
    for path in folder.rglob("*"):
        if ".partial-" in str(path):
            continue
        if path.suffix == ".json":
            found[path] = json.loads(path.read_text())
        elif path.suffix in (".npz", ".keras"):
            assert zipfile.ZipFile(path).testzip() is None
        elif path.suffix == ".png":
            Image.open(path).load()
    return found


def kill(process, after):
    time.sleep(after)
    process.kill()
    assert "Traceback" not in process.communicate()[1]


def test_a_run_killed_and_resumed_on_other_backends_keeps_every_finished_epoch(tmp_path):
    chance, index, kept = random.Random(0), tmp_path / "checkpoints" / "history.json", []
    settings = SHORT | {"model": "cnn-mlp"}
    program = (
        f"import sort_of_clevr as soc; soc.train(soc.recipe(**{settings}), {str(tmp_path)!r}, verbose=0)"
    )
    for attempt in range(KILLS):
        process = start_python("-c", program, KERAS_BACKEND=("tensorflow", "jax", "torch")[attempt % 3])
        target = SHORT["epochs"] * (attempt + 1) // KILLS - chance.randrange(6)
        wait_for(
            lambda target=target: index.exists() and len(json.loads(index.read_text())) >= target, process
        )
        kill(process, chance.uniform(0, 0.05))
        history = read_whole(tmp_path)[index]
        assert history[: len(kept)] == kept
        kept = history
    history = soc.train(soc.recipe(**settings), tmp_path, verbose=0)["history"]
    assert history[: len(kept)] == kept
    assert [epoch["epoch"] for epoch in history] == list(range(1, SHORT["epochs"] + 1))
    assert history[-1]["loss"] < 0.8 * history[0]["loss"] and not list(tmp_path.rglob(".partial-*"))


@pytest.mark.skipif(not THOROUGH, reason="tuning/test_search.py has one such kill")
def test_a_search_killed_again_and_again_keeps_every_finished_trial(tmp_path):
    chance, kept, settings = random.Random(0), {}, TINY_RECIPE | SHORT | {"epochs": 40}
    program = f"""
import sys, tuning, sort_of_clevr as soc
print(flush=True)
tuning.search(tuning.Search(soc.recipe(**{settings}), max_trials=6), sys.argv[1])
"""
    for _ in range(KILLS):
        process = start_python("-c", program, tmp_path, KERAS_BACKEND="torch")
        process.stdout.readline()
        kill(process, chance.uniform(0, 16))
        results = {path: each for path, each in read_whole(tmp_path).items() if path.name == "result.json"}
        assert kept.items() <= results.items()
        kept = results
    assert tuning.search(tuning.Search(soc.recipe(**settings), max_trials=6), tmp_path)["trials"] == 6
    assert kept and kept.items() <= read_whole(tmp_path).items()
    assert [len(result["history"]) for result in read_trials(tmp_path)] == [40] * 6
