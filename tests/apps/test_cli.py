import json
import os
import signal
import sys

import keras
import pytest
import tensorflow as tf
from PIL import Image

import sort_of_clevr as soc
from apps.cli import main
from sort_of_clevr import passes, presets
from tests.helpers import TINY_RECIPE, run_python, start_python, wait_for


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, with tiny presets. Returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(presets.PRESETS, "quick", soc.recipe(**TINY_RECIPE))
    monkeypatch.setitem(passes.SPLIT_SIZES, "test", 25)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keras-densenet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def scene(tmp_path):
    inputs, _ = next(soc.dataset("test", 1, scenes=1).as_numpy_iterator())
    Image.fromarray(inputs["image"][0].astype("uint8")).resize((300, 300), Image.Resampling.NEAREST).save(
        tmp_path / "scene.png"
    )
    return inputs


def test_train_makes_a_new_folder_and_takes_best_json(command, tmp_path):
    (tmp_path / "best.json").write_text('{"growth_rate": 3, "dilation_base": 3, "dropout": 0.1}', "utf-8-sig")
    status, out, messages = command(
        "train", "--epochs", 1, "--hyperparameters", "best.json", "--model", "densenet"
    )
    (file,) = tmp_path.glob("runs/*/metrics.json")
    results = json.loads(file.read_text())
    assert status == 0 and "epoch 1/1" in messages and "\x1b" not in out + messages
    assert f"{results['test']['relational']:.2%}" in out
    assert [results["settings"][name] for name in ("growth_rate", "dilation_base", "dropout")] == [3, 1, 0.1]


def test_evaluate_repeats_the_runs_test_scores(command, finished_run):
    _, out, _ = command("evaluate", finished_run / "model.keras", "--json")
    assert json.loads(out) == json.loads((finished_run / "metrics.json").read_text())["test"]


def test_ask_gives_the_models_answer(command, finished_run, trained_vqa, scene):
    question = "What shape is the object closest to the GREY one?"
    _, out, _ = command(
        "ask", finished_run / "model.keras", "scene.png", question, "--json", "--explain", "--out", "why"
    )
    expected = trained_vqa.predict_on_batch(scene)[0, 3 * 6 + 4]
    assert json.loads(out) == {
        "explanation": "why/scene.png",
        "answer": soc.ANSWERS[expected.argmax()],
        "probability": pytest.approx(expected.max(), abs=1e-5),
    }


@pytest.mark.once
def test_the_shipped_model_answers_when_none_is_named(command, scene):
    truth = next(soc.dataset("test", 1, scenes=1).as_numpy_iterator())[1][0]
    _, out, _ = command("ask", "scene.png", "how many objects have the same shape as the red one?")
    assert out.split()[0] == soc.ANSWERS[truth[30]]
    assert json.loads(command("evaluate", "--json")[1])["relational"] > 0.97


@pytest.mark.once
def test_a_pickle_with_ternary_questions_trains_and_is_evaluated_and_asked(command, shared, scene, tmp_path):
    narrow, wide = (shared / "reference-sort-of-clevr" / f"questions{width}.pickle" for width in (11, 18))
    status, out, messages = command("train", "--data", wide, "--epochs", 1, "--out", "run")
    assert status == 0 and "no symmetry augmentation" in messages and "ternary" in out
    _, out, _ = command("evaluate", "run/model.keras", "--data", wide, "--json")
    assert json.loads(out) == json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    status, _, messages = command("evaluate", "run/model.keras", "--data", narrow)
    assert status == 1 and "18-wide questions, and the data has 11-wide" in messages
    assert (
        command(
            "ask", "run/model.keras", "scene.png", "how many objects are between the red and the blue one"
        )[0]
        == 0
    )


@pytest.mark.once
def test_a_finetuned_model_is_evaluated_explained_and_exported(command, tmp_path, photo_folder, tiny_weights):
    options = ("--weights", tiny_weights, "--image-size", 32, "--epochs", 2, "--out", "run")
    status, out, messages = command("finetune", photo_folder, *options)
    assert status == 0 and "$blue^$" in out and "epoch 2/2" in messages and "Going on" not in messages
    scores = json.loads(command("evaluate", "run/model.keras", "--data", photo_folder, "--json")[1])
    assert [sum(row) for row in scores["confusion"]] == [8, 16]

    twins = [photo_folder / name / "0.png" for name in ("red", "$blue^$")]
    _, out, _ = command(
        "classify", *twins, "--model", "run/model.keras", "--explain", "--out", "why", "--json"
    )
    assert [image["explanation"] for image in json.loads(out)] == ["why/0.png", "why/0-2.png"]
    assert len(list((tmp_path / "why").iterdir())) == 2
    assert command("export", "run/model.keras", "--out", "served")[0] == 0
    named = tf.saved_model.load("served").signatures["labels"](indices=tf.constant([0, 1]))["labels"]
    assert named.numpy().tolist() == [b"$blue^$", b"red"]


@pytest.mark.once
def test_classify_names_the_shared_photos(command, shared):
    status, out, _ = command(
        "classify", shared / "photos/chelsea.png", shared / "photos/coffee.png", "--json"
    )
    firsts = [
        (image["predictions"][0]["index"], image["predictions"][0]["label"]) for image in json.loads(out)
    ]
    assert (status, firsts) == (0, [(285, "Egyptian cat"), (967, "espresso")])


@pytest.mark.once
def test_classify_finishes_the_rest_and_prints_names_as_text(command, tmp_path, classifier_file, scene):
    (tmp_path / "scene.png").rename(tmp_path / "[bold]a\x1b[2J.png")
    status, out, messages = command(
        "classify", "gone.png", "[bold]a\x1b[2J.png", "--model", classifier_file, "--top", 6
    )
    assert status == 1 and "gone.png" in messages
    assert out.startswith("[bold]a?[2J.png\n") and "[red]bee" in out


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --epochs 0", "epochs must be"),
        ("train --epochs many", "--epochs"),
        ("train --dropout 1", "dropout must be"),
        ("train --seed -1", "seed must be"),
        ("train --preset fast", "quick"),
        ("train --hyperparameters gone.json", "gone.json"),
        ("train --model densenet --dilation-base 2", "dilation base 1"),
        ("train --model cnn-rn --growth-rate 8", "a setting of the DenseNets"),
        ("train --data gone.npz", "gone.npz"),
        ("train --data {vqa}", "not a usable Sort-of-CLEVR data set"),
        ("reproduce --seeds 0", "seeds must be"),
        ("ask {vqa} scene.png", "IMAGE QUESTION"),
        ("tune --max-trials 0", "max_trials must be"),
        ("tune --growth-rates 8;16", "between commas"),
        ("tune --workers 0", "workers must be"),
        ("tune --listen 8470", "host:port"),
        ("tune --join 127.0.0.1:8470", "--out"),
        ("evaluate gone.keras", "does not exist"),
        ("evaluate {classifier}", "Give --data"),
        ("finetune gone", "does not exist"),
        ("finetune . --image-size 8", "image_size must be"),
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


@pytest.mark.once
def test_help_imports_no_backend():
    process = run_python("-X", "importtime", "-m", "apps", "train", "--help")
    assert "--preset" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported and not imported & {"keras", "numpy", "tensorflow"}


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


def test_ctrl_c_says_how_to_go_on_and_no_library_noise_shows(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    options = ("--growth-rate", 2, "--train-scenes", 12, "--epochs", 500, "--out", tmp_path)
    process = start_python("-m", "apps", "--backend", keras.backend.backend(), "train", *options)
    try:
        wait_for((tmp_path / "checkpoints" / "history.json").exists, process)
        os.kill(process.pid, signal.SIGINT)
        lines = process.communicate(timeout=60)[1].splitlines()
    finally:
        process.kill()
    assert process.returncode == 130 and lines[-1].endswith(f"--out {tmp_path}")
    assert [line for line in lines if not line.startswith(("Training quick", "epoch ", "Interrupted"))] == []
