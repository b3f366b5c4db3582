"""What a careless user or a failing machine does to the commands."""

import json
import os
import resource
import signal
import typing

import keras
import pytest

from apps.cli import app
from keras_densenet.training.devices import is_out_of_memory
from tests.helpers import run_python, start_python, wait_for

OPERANDS = {"finetune": ["."], "classify": ["a.png"]}
HUGE = str(10**30)
ALLOWED = {
    *((name, "0") for name in ("--seed", "--dropout", "--head-epochs", "--process-id", "--port")),
    *((name, HUGE) for name in ("--dilation-base", "--top", "--learning-rate")),
}


def senseless_numbers():
    for command in app.registered_commands:
        for option, hint in typing.get_type_hints(command.callback).items():
            kinds, flag = {hint, *typing.get_args(hint)}, f"--{option.replace('_', '-')}"
            kinds |= {int} if option == "image_size" else set()  # It may also be two numbers.
            for value in ["0", "-1", HUGE] * bool(kinds & {int, float}) + ["nan", "inf"] * (float in kinds):
                if (flag, value) not in ALLOWED:
                    yield command.callback.__name__, flag, value


@pytest.mark.once
def test_every_senseless_number_is_refused_by_name(command, tmp_path):
    cases = list(senseless_numbers())
    assert len(cases) > 100
    for name, flag, value in cases:
        with_others = ["--distribute"] if flag.startswith("--process") else []
        status, out, messages = command(name, *OPERANDS.get(name, ()), *with_others, f"{flag}={value}")
        assert (bool(status), out, messages.count("\n")) == (True, "", 1), (name, flag, value, messages)
        assert flag.split("-")[-1] in messages and not list(tmp_path.iterdir()), (name, flag, value, messages)


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --epochs many", "--epochs"),
        ("train --dropout 1", "dropout must be"),
        ("train --set block=2", "Did you mean blocks?"),
        ("train --set blocks", "KEY=VALUE"),
        ("train --set blocks=2,x", "blocks cannot be '2,x'"),
        ("train --set augment=maybe", "augment cannot be"),
        ("train --set conditioning=film", "conditioning must be"),
        ("train --set epochs=2 --epochs 3", "given twice"),
        ("train --set relation-units=8", "no effect"),
        ("tune --set dropout=0.1 --dropouts 0,0.2", "it is searched"),
        ("finetune . --set stem=plain", "unknown setting"),
        ("train --processes 2", "--distribute"),
        ("train --distribute --processes 2", "coordinator"),
        ("train --out {vqa}/run", "Cannot write"),
        ("generate --train-scenes 1 --out {vqa}/data.npz", "Cannot write"),
        ("train --preset fast", "quick"),
        ("train --hyperparameters gone.json", "gone.json"),
        ("train --model densenet --dilation-base 2", "dilation base 1"),
        ("train --model cnn-rn --growth-rate 8", "a setting of the DenseNets"),
        ("train --data gone.npz", "gone.npz"),
        ("train --data {vqa}", "not a usable Sort-of-CLEVR data set"),
        ("ask {vqa} scene.png", "IMAGE QUESTION"),
        ("tune --dropouts 0,nan", "dropout must be"),
        ("tune --growth-rates 8;16", "between commas"),
        ("tune --listen 8470", "host:port"),
        ("tune --join 127.0.0.1:8470", "--out"),
        ("evaluate gone.keras", "does not exist"),
        ("evaluate {classifier}", "Give --data"),
        ("evaluate --data a.npz --seed 1", "--seed"),
        ("evaluate --label-column kind", "for a classifier"),
        ("finetune gone", "does not exist"),
        ("finetune . --image-size 8", "image_size must be"),
        ("finetune . --image-size 64x9999", "image_size must be"),
        ("finetune . --image-size 64x64x3", "image_size cannot be"),
        ("finetune . --set growth-rate=8", "--weights none"),
        ("tune --search seed=1,2", "cannot be searched"),
        ("tune --search dropout=0.5:0.1", "low to high"),
        ("tune --search pooling=avg:max", "two numbers"),
        ("tune --weights none", "for images"),
        ("embed a.png --out features.txt", ".npz"),
        ("classify a.png --out pictures", "--explain"),
        ("classify a.png --model {vqa}", "not an image classifier"),
        ("ask {vqa} gone.png what_shape_is_the_red_object", "gone.png"),
        ("generate --out data.zip", ".npz"),
        ("export {vqa} --out .", "already exists"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(
    command, tmp_path, classifier_file, finished_run, arguments, cause
):
    files = {"classifier": classifier_file, "vqa": finished_run / "model.keras"}
    status, out, messages = command(*(word.replace("_", " ").format(**files) for word in arguments.split()))
    assert status != 0 and out == ""
    assert cause in messages and messages.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.mainly(on="torch")
def test_a_full_disk_is_one_line_and_frees_the_folder_for_other_settings(command, tmp_path):
    arguments = ("train", "--model", "cnn-mlp", "--out", "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status, _, messages = command(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and messages.splitlines()[-1].startswith("Error: Cannot write run/checkpoints/epoch-1")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] in ([], [".lock"])
    assert command(*arguments, "--epochs", 1)[0] == 0

    (tmp_path / "run" / "metrics.json").write_text("[]")
    assert "not a run's results" in command(*arguments, "--epochs", 1)[2]


@pytest.mark.once
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_best_json_from_notepad_is_read_or_its_slip_is_named(command, tmp_path, encoding):
    text = json.dumps({"growth_rate": 0, "dilation_base": 2, "dropout": 0.1}, indent=2)
    for edited, cause in ((text, "growth_rate must be"), (text.replace("0.1", "0,1"), "line 4")):
        (tmp_path / "best.json").write_text(edited, encoding, newline="\r\n")
        assert cause in command("train", "--hyperparameters", "best.json")[2]


def test_the_backends_own_error_for_lack_of_memory_is_known():
    with pytest.raises(Exception) as caught:
        keras.ops.convert_to_numpy(keras.ops.ones((2**24, 2**24)))
    assert is_out_of_memory(caught.value) and not is_out_of_memory(RuntimeError("shapes differ"))


@pytest.mark.once
def test_a_missing_backend_is_one_line():
    hidden = "import sys; sys.modules['jax'] = None; from apps.cli import main; main()"
    process = run_python("-c", hidden, "--backend", "jax", "train")
    assert process.returncode == 1 and process.stderr.count("\n") == 1
    assert "pip install jax" in process.stderr


@pytest.mark.once
def test_an_unreachable_hub_is_one_line(tmp_path):
    process = run_python("-m", "apps", "classify", "a.png", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert process.returncode == 1 and process.stderr.count("\n") == 1
    assert "Cannot download timm/densenet121.tv_in1k" in process.stderr


@pytest.mark.slow
def test_ctrl_c_says_how_to_resume_and_no_library_noise_shows(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    options = ("--model", "cnn-mlp", "--train-scenes", 12, "--epochs", 500, "--out", tmp_path)
    process = start_python("-m", "apps", "--backend", keras.backend.backend(), "train", *options)
    try:
        wait_for((tmp_path / "checkpoints" / "history.json").exists, process)
        os.kill(process.pid, signal.SIGINT)
        lines = process.communicate(timeout=60)[1].splitlines()
    finally:
        process.kill()
    assert process.returncode == 130 and lines[-1].endswith(f"--out {tmp_path}")
    assert [line for line in lines if not line.startswith(("Training quick", "epoch ", "Interrupted"))] == []


@pytest.mark.slow
@pytest.mark.once(on="torch")
def test_sigterm_in_the_middle_of_an_export_leaves_no_partial_or_scratch_file(tmp_path, classifier_file):
    (scratch := tmp_path / "scratch").mkdir()
    process = start_python(
        "-m", "apps", "export", classifier_file, "--out", tmp_path / "served", TMPDIR=str(scratch)
    )
    wait_for(lambda: list(tmp_path.glob(".partial-*")) and list(scratch.rglob("log")), process)
    process.terminate()
    assert process.communicate(timeout=60)[1] == "Interrupted.\n" and process.returncode == 143
    assert not [path for path in tmp_path.rglob("*") if path.is_file() or ".partial-" in path.name]
