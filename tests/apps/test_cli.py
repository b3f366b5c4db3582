import csv
import json
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from PIL import Image

import keras_densenet as kd
import sort_of_clevr as soc
from sort_of_clevr import pipeline
from sort_of_clevr.pipeline import GeneratedSplit
from tests.helpers import contents, made_checkpoint, made_weights, run_python


@pytest.fixture
def scene(tmp_path):
    inputs, _ = next(soc.dataset("test", 1, scenes=1).as_numpy_iterator())
    Image.fromarray(inputs["image"][0].astype("uint8")).resize((300, 300), Image.Resampling.NEAREST).save(
        tmp_path / "scene.png"
    )
    return inputs


@pytest.mark.mainly(on="torch")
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


@pytest.mark.once
@pytest.mark.slow
def test_export_in_8_bits_calibrates_on_generated_or_stored_scenes(command, finished_run, monkeypatch):
    monkeypatch.setitem(pipeline.SPLIT_SIZES, "validation", 16)
    arguments = ("export", finished_run / "model.keras", "--format", "onnx", "--int8")
    status, out, messages = command(*arguments, "--out", "generated.onnx")
    assert (status, messages) == (0, "") and "Calibrated on 8 images" in out and "Accuracy" in out
    soc.generate("stored.npz", train_scenes=20)
    report = json.loads(command(*arguments, "--out", "stored.onnx", "--calibrate", "stored.npz", "--json")[1])
    assert (report["checked_images"], report["size"]) == (10, Path("stored.onnx").stat().st_size)


def test_evaluate_repeats_the_runs_test_scores(command, finished_run):
    _, out, _ = command("evaluate", finished_run / "model.keras", "--json")
    assert json.loads(out) == json.loads((finished_run / "metrics.json").read_text())["test"]


def test_ask_gives_the_models_answer(command, finished_run, trained_vqa, scene):
    question = "What shape is the object closest to the GREY one?"
    _, out, _ = command(
        "ask", finished_run / "model.keras", "scene.png", question, "--json", "--explain", "--out", "why"
    )
    expected = trained_vqa.predict_on_batch(scene)[0, 3 * 6 + 4, 2:4]
    assert json.loads(out) == {
        "explanation": "why/scene.png",
        "answer": ("square", "circle")[expected.argmax()],
        "probability": pytest.approx(expected.max(), abs=1e-5),
    }


@pytest.mark.mainly
def test_the_shipped_model_answers_when_none_is_named(command, scene):
    truth = next(soc.dataset("test", 1, scenes=1).as_numpy_iterator())[1][0]
    _, out, _ = command("ask", "scene.png", "how many objects have the same shape as the red one?")
    assert out.split()[0] == soc.ANSWERS[truth[30]]
    assert json.loads(command("evaluate", "--json")[1])["relational"] > 0.97


@pytest.mark.mainly(on="torch")
def test_the_shipped_ternary_model_takes_ternary_questions(command, scene):
    question = "how many objects are between the red and the blue one?"
    scenes = GeneratedSplit("test", scenes=1).scenes
    truth = int(soc.answer(scenes, soc.parse(question, ternary=True)[None, None])[0, 0])
    _, out, _ = command("ask", "scene.png", question, "--explain", "--out", "why")
    assert out.split()[0] == str(truth - soc.ANSWERS.index("1")) and "why/scene.png" in out
    assert json.loads(command("evaluate", "--ternary", "--json")[1])["ternary"] > 0.88


@pytest.mark.mainly(on="torch")
def test_a_pickle_with_ternary_questions_trains_and_is_evaluated_and_asked(command, shared, scene, tmp_path):
    narrow, wide = (shared / "reference-sort-of-clevr" / f"questions{width}.pickle" for width in (11, 18))
    status, out, messages = command("train", "--data", wide, "--epochs", 1, "--out", "run")
    assert status == 0 and "no augmentation" in messages and "ternary" in out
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


@pytest.mark.mainly
def test_a_finetuned_model_is_evaluated_explained_and_exported(command, tmp_path, photo_folder, tiny_weights):
    options = ("--weights", tiny_weights, "--image-size", 32, "--epochs", 2, "--out", "run")
    status, out, messages = command("finetune", photo_folder, *options)
    assert status == 0 and "$blue^$" in out and "epoch 2/2" in messages and "Resuming" not in messages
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


@pytest.mark.mainly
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
def test_help_imports_no_backend():
    process = run_python("-X", "importtime", "-m", "apps", "train", "--help")
    assert "--preset" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported and not imported & {"keras", "numpy", "tensorflow"}


@pytest.mark.once(on="torch")
def test_classify_uses_the_head_that_its_weights_have(command, tmp_path, scene):
    import torch

    tensors = {key: torch.tensor(value) for key, value in made_checkpoint((6, 12, 24, 16), 32, 9).items()}
    tensors["classifier.weight"] *= 0
    torch.save(tensors, "plain.pth")
    torch.save(
        {key.replace("classifier", "classifier.0"): value for key, value in tensors.items()}, "wrapped.pth"
    )

    def probabilities(*arguments):
        (image,) = json.loads(command("classify", "scene.png", "--top", 20, "--json", *arguments)[1])
        return [each["probability"] for each in sorted(image["predictions"], key=lambda each: each["label"])]

    bias = tensors["classifier.bias"]
    assert probabilities("--weights", "plain.pth") == pytest.approx(bias.softmax(0).tolist(), abs=1e-5)
    assert "--activation" in command("classify", "scene.png", "--weights", "wrapped.pth")[2]
    found = probabilities("--weights", "wrapped.pth", "--activation", "sigmoid")
    assert found == pytest.approx(bias.sigmoid().tolist(), abs=1e-5)


@pytest.mark.once(on="torch")
def test_a_dry_run_prints_the_reading_and_writes_nothing(command, tmp_path, photo_folder):
    before = contents(tmp_path)
    found = json.loads(command("finetune", photo_folder, "--dry-run", "--json", "--weights", "absent.pth")[1])
    assert (found["classes"], found["splits"]) == (["$blue^$", "red"], {"train": 21, "validation": 3})
    assert (
        re.search(r"red +14 +2", command("finetune", photo_folder, "--dry-run")[1])
        and contents(tmp_path) == before
    )


@pytest.mark.once(on="torch")
def test_classify_and_embed_take_a_table_and_write_one(
    command, tmp_path, photo_folder, classifier, classifier_file
):
    (tmp_path / "list.csv").write_text("id,image\na,red/1\nb,red/0\nc,red/gone\n")
    status, _, messages = command("classify", "list.csv", "--model", classifier_file, "--out", "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (
        status == 1
        and "gone" in messages
        and [row["path"] for row in rows] == ["photos/red/1.png", "photos/red/0.png"]
    )
    best = next(kd.classify(classifier, rows[1]["path"])).predictions[0]
    assert (rows[1]["predicted"], float(rows[1][best.label])) == (
        best.label,
        pytest.approx(best.probability, abs=1e-5),
    )
    assert (
        "already exists" in command("classify", "list.csv", "--model", classifier_file, "--out", "out.csv")[2]
    )

    assert command("embed", "photos/red", "--model", classifier_file, "--out", "red.npz")[0] == 0
    stored = np.load("red.npz")
    assert_allclose(stored["features"], kd.embed(classifier, stored["paths"]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("pretrained", [True, pytest.param(False, marks=pytest.mark.once(on="torch"))])
def test_tune_searches_on_images_and_its_command_trains_the_winner(
    command, tmp_path, photo_folder, pretrained
):
    weights = made_weights(tmp_path, (1, 1), 32, 3) if pretrained else "none"
    options = (
        "--weights",
        weights,
        "--set",
        "blocks=1,1",
        "--image-size",
        "32x40",
        "--epochs",
        2,
        "--out",
        "search",
    )
    status, out, messages = command(
        "tune", "--data", photo_folder, *options, "--search", "batch_size=4,8", "--max-trials", 1
    )
    assert status == 0, messages
    best = json.loads(Path("search/best.json").read_text())
    searched = {"learning_rate", "dropout"} if pretrained else {"growth_rate", "dilation_base", "dropout"}
    assert (
        searched | {"batch_size"}
        == json.loads(Path("search/run.json").read_text())["settings"]["space"].keys()
    )
    validation = command(
        "evaluate", "search/model.keras", "--data", photo_folder, "--split", "validation", "--json"
    )[1]
    assert json.loads(validation)["accuracy"] == best["validation"]["accuracy"]
    again = shlex.split(out.partition("To train it in full: keras-densenet")[2])
    settings = json.loads(command(*again, "--show-settings")[1])
    assert (
        settings.items()
        >= {name: best[name] for name in (*searched, "batch_size", "blocks", "image_size")}.items()
    )


@pytest.mark.once(on="torch")
def test_finetune_resumes_and_repeats_after_an_image_is_removed(command, photo_folder, tiny_weights):
    def interrupt(epoch, logs):
        if epoch:
            raise KeyboardInterrupt

    stop = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        kd.finetune(
            photo_folder, "run", callbacks=[stop], weights=tiny_weights, image_size=32, epochs=2, verbose=0
        )
    (photo_folder / "red" / "3.png").unlink()
    arguments = (
        "finetune",
        photo_folder,
        "--weights",
        tiny_weights,
        "--image-size",
        32,
        "--epochs",
        2,
        "--out",
        "run",
    )
    assert "Resuming after epoch 1" in command(*arguments)[2] and command(*arguments)[0] == 0


@pytest.mark.once(on="torch")
def test_a_keras_file_as_weights_keeps_its_labels_and_activation(command, classifier_file, scene):
    assert command("classify", "scene.png", "--weights", classifier_file) == command(
        "classify", "scene.png", "--model", classifier_file
    )
