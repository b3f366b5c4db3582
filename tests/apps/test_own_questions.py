"""The commands on a user's own questions."""

import json
import shlex

import pytest

from keras_densenet.utils.files import read_json
from tests.made_questions import made_questions, write_table

pytestmark = pytest.mark.once(on="torch")
TINY = ("--set", "blocks=1", "--set", "stem_filters=8", "--epochs", 1)


def test_a_dry_run_says_how_the_table_is_read_and_writes_nothing(command, tmp_path):
    rows = made_questions(tmp_path)
    table = write_table(tmp_path, [(*row[:2], f"[{row[2]}]", row[3]) for row in rows])
    status, out, _ = command("train", "--data", table, "--dry-run", "--json")
    summary = json.loads(out)
    assert (status, summary["splits"]) == (0, {"train": 32, "validation": 4, "test": 4})
    assert sum(summary["questions"].values()) == len(rows)
    assert "4 answers: [blue], [no], [red], [yes]." in command("train", "--data", table, "--dry-run")[1]
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "--data", "q.csv", "--ternary"), "--ternary is for Sort-of-CLEVR"),
        (("train", "--dry-run"), "--dry-run goes with a table"),
        (("train", "--answer-column", "a"), "--answer-column goes with a table"),
        (("train", "--data", "q.csv"), "q.csv does not exist"),
        (("train", "--data", "."), "neither CLEVR nor easy-VQA"),
    ],
)
def test_what_does_not_fit_is_refused(command, arguments, message):
    status, out, err = command(*arguments)
    assert status and not out and message in err


def test_ask_and_evaluate_take_the_trained_model(command, questions_run):
    model, image = questions_run / "run/model.keras", questions_run / "images/0.png"
    status, out, err = command("ask", model, image, "Is blue far left of red?")
    assert status == 0 and out.startswith("yes (") and "never seen: far" in err
    status, out, _ = command("evaluate", model, "--data", questions_run / "questions.csv", "--out", "scored")
    assert status == 0 and "(test)" in out and "order" in out and "mistakes.png, predictions.csv" in out
    assert "Give --data" in command("evaluate", model)[2]


@pytest.mark.slow
def test_a_search_on_questions_ends_with_a_command_that_trains_its_winner(command, tmp_path):
    table = write_table(tmp_path, made_questions(tmp_path), ("image", "question", "truth", "other"))
    options = ("--answer-column", "truth", "--growth-rates", "4,6", "--max-trials", 2, "--out", "search")
    status, out, err = command("tune", "--data", table, *TINY, *options)
    assert status == 0, err
    best = read_json(tmp_path / "search/best.json")
    again = shlex.split(out.rpartition("keras-densenet")[2])
    assert command(*again, "--epochs", 1, "--out", "full")[0] == 0
    assert read_json(tmp_path / "full/metrics.json")["test"] == best["test"]
