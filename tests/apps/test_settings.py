"""How options, --set and --hyperparameters become a task's settings."""

import json
import re
import typing
from dataclasses import asdict

import keras
import pytest
import typer

import keras_densenet as kd
import sort_of_clevr as soc
import tuning
from apps.cli import app
from apps.settings import from_options
from keras_densenet.classifier import settings as finetuning
from keras_densenet.data.resizing import RESIZE_MODES
from keras_densenet.models.spec import SCALINGS
from keras_densenet.serving.exporter import EXPORT_FORMATS
from keras_densenet.training.task import PRECISIONS
from keras_densenet.utils.files import load_model
from sort_of_clevr import presets
from sort_of_clevr.paper.protocols import PROTOCOLS
from tuning.settings import TUNERS

OPERANDS = {"train": [], "tune": [], "finetune": ["photos"]}


def shown(command, name, *arguments):
    status, out, messages = command(name, *OPERANDS[name], *arguments, "--show-settings")
    assert status == 0, messages
    return json.loads(out).get("recipe") or json.loads(out)


@pytest.mark.once
@pytest.mark.parametrize("settings", [soc.recipe("quick"), soc.recipe("paper"), kd.Finetuning()])
def test_set_reaches_every_setting_as_people_write_it(settings):
    for name, value in asdict(settings).items():
        for text in {str(value), str(value).lower(), json.dumps(value).strip('"'), str(value).strip("()")}:
            assert from_options(type(settings), {"assignments": [f"{name}={text}"]}) == {name: value}


@pytest.mark.once
@pytest.mark.parametrize("name", OPERANDS)
def test_a_command_takes_its_defaults_from_the_settings(command, monkeypatch, name):
    monkeypatch.setitem(presets.PRESETS, "quick", soc.recipe(seed=7, model="dilated-densenet", batch_size=5))
    expected = {"train": soc.recipe(), "tune": tuning.Search().recipe, "finetune": kd.Finetuning()}[name]
    assert shown(command, name) == json.loads(json.dumps(asdict(expected)))
    assert (
        shown(command, name, "--set", "batch_size=6", "--set=augment=no", "--epochs", 9).items()
        >= {"batch_size": 6, "augment": False, "epochs": 9}.items()
    )


@pytest.mark.once
def test_no_option_has_a_default_of_its_own_and_choices_are_the_librarys():
    commands = typer.main.get_command(app).commands
    defaults = {(name, each.name) for name in commands for each in commands[name].params if each.default}
    assert defaults == {("generate", "out")}
    for name, option, choices in (
        ("train", "preset", presets.PRESETS),
        ("train", "model", presets.MODELS),
        ("train", "precision", PRECISIONS),
        ("finetune", "model", finetuning.MODELS),
        ("tune", "tuner", TUNERS),
        ("finetune", "resize", RESIZE_MODES),
        ("classify", "scaling", SCALINGS),
        ("reproduce", "protocol", PROTOCOLS),
        ("export", "format", EXPORT_FORMATS),
    ):
        callback = next(each.callback for each in app.registered_commands if each.callback.__name__ == name)
        assert set(typing.get_args(typing.get_args(typing.get_type_hints(callback)[option])[0])) == set(
            choices
        )


@pytest.mark.once
def test_a_file_of_settings_is_applied_whole_and_options_override_it(command, tmp_path):
    content = {"blocks": [3], "learning_rate": 0.5, "epochs": 7, "conditioning": "head", "dropout": 0.1}
    (tmp_path / "mine.json").write_text(json.dumps(content))
    found = shown(command, "train", "--hyperparameters", "mine.json", "--dropout", 0.3)
    assert found.items() >= (content | {"dropout": 0.3}).items()
    (tmp_path / "all.json").write_text(json.dumps(found))
    assert shown(command, "train", "--hyperparameters", "all.json") == found


@pytest.mark.once
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[1]", "JSON object"),
        ('{"growth_rate": 8, "lr": 0.1}', "unknown setting 'lr'"),
        ('{"trial": 0, "block": [2]}', "unknown setting 'block'"),
        ('{"epochs": true}', "epochs cannot be"),
    ],
)
def test_a_wrong_file_of_settings_is_named(command, tmp_path, text, cause):
    (tmp_path / "best.json").write_text(text)
    status, _, messages = command("train", "--hyperparameters", "best.json")
    assert status == 1 and cause in messages


@pytest.mark.mainly
def test_settings_and_precision_reach_the_trained_model(command, tmp_path):
    options = ("--set", "blocks=1", "--set", "conditioning=head", "--precision", "mixed_bfloat16")
    assert command("train", *options, "--out", "run")[0] == 0
    model = load_model(tmp_path / "run/model.keras")
    assert [layer.name for layer in model.layers if "stage" in layer.name or "film" in layer.name] == [
        "stage1_layer1"
    ]
    assert model.get_layer("stage1_layer1").compute_dtype == "bfloat16"
    assert {weight.dtype for weight in model.weights} == {"float32"} == {keras.config.dtype_policy().name}
    first, second = json.loads((tmp_path / "run/metrics.json").read_text())["history"]
    assert second["loss"] < first["loss"]


@pytest.mark.once
@pytest.mark.parametrize("columns", [80, 120])
def test_help_breaks_no_word_and_gives_flags_no_type(command, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    for name in ([], *([name] for name in typer.main.get_command(app).commands)):
        status, out, _ = command(*name, "--help")
        assert (
            status == 0 and "bool" not in out and not re.search(r"(\w-|[a-z]\.\.\.)$", out, re.MULTILINE)
        ), out
