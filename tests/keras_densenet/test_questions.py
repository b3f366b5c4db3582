"""Training on questions in words, and asking, scoring and exporting the result."""

import csv
import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_densenet as kd
from keras_densenet.data.resizing import ImageSpec, read_pixels
from keras_densenet.models.densenet import StageConfig
from keras_densenet.models.spec import spec_of
from keras_densenet.models.text_vqa import TRUNK, packed, text_vqa
from keras_densenet.questions.words import token_ids, vocabulary_of
from keras_densenet.utils.files import load_model, read_json
from tests.helpers import as_numpy, disturb, made_weights, pixels
from tests.made_questions import TINY_QUESTIONS, made_questions, write_table

trains = pytest.mark.mainly(on="torch")


def untrained():
    return disturb(
        text_vqa(ImageSpec((32, 32, 3)), ["", *"abcde"], ["x", "y", "z"], StageConfig((1,), 4, 0.5), 4)
    )


def test_packed_questions_get_the_answers_that_they_get_alone_whatever_the_padding():
    model, images = untrained(), pixels(2, 32, 32, 3)
    tokens, about = (
        np.array([[1, 2, 3, 0, 0], [3, 2, 1, 0, 0], [4, 5, 1, 2, 2], [0] * 5], "int32"),
        [1, 1, 0, 0],
    )
    inputs = {
        "image": images[None],
        "questions": tokens[None],
        "about": np.eye(2, dtype="float32")[None, about],
    }
    together = packed(model).predict_on_batch(inputs)[0]
    for row, length in enumerate((3, 3, 5)):
        alone = model({"image": images[None, about[row]], "questions": tokens[None, None, row, :length]})
        np.testing.assert_allclose(together[row], as_numpy(alone)[0, 0], atol=1e-5)
    assert np.abs(together[0] - together[1]).max() > 1e-3  # The same words in another order.
    # The optimizer's state and a replica's weights go by this order.
    assert [each.path for each in packed(model).weights] == [each.path for each in model.weights]


@trains
def test_a_run_learns_word_order_and_reports_it_beside_the_blind_guess(questions_run):
    results = read_json(questions_run / "run/metrics.json")
    assert results["test"]["accuracy"] == 1 and results["test"]["blind_accuracy"] < 0.8
    assert set(results["test"]["types"]) == {"colour", "order"}
    assert results["settings"]["image_size"] == [32, 40]
    rows = list(csv.DictReader((questions_run / "run/predictions.csv").read_text().splitlines()))
    tested = [row for row in rows if row["split"] == "test"]
    assert len(tested) == results["test"]["questions"] and all(
        row["truth"] == row["predicted"] for row in tested
    )


@trains
def test_ask_names_unknown_words_and_refuses_a_question_of_them(questions_run, words_model, tmp_path):
    image = questions_run / "images/1.png"
    assert kd.ask(words_model, image, "is RED left of blue").answer == "yes"
    reply = kd.ask(words_model, image, "Is blue really left of red?", explain=tmp_path)
    assert (reply.answer, reply.unknown_words, reply.explanation) == (
        "no",
        ("really",),
        str(tmp_path / "1.png"),
    )
    with pytest.raises(kd.InputError, match="never seen too many of this question's words: how, old"):
        kd.ask(words_model, image, "How old is red?")
    with pytest.raises(kd.InputError, match="no words"):
        kd.ask(words_model, image, "?")


@trains
def test_evaluate_repeats_the_runs_scores_and_counts_a_new_answer_as_wrong(
    questions_run, words_model, tmp_path
):
    scores = kd.evaluate_questions(words_model, questions_run / "questions.csv", run=questions_run / "run")
    assert scores == {"split": "test", **read_json(questions_run / "run/metrics.json")["test"]}
    rows = made_questions(tmp_path, 4)
    table = write_table(tmp_path, [*rows, (rows[0][0], "=Is red left of blue?", "$maybe$", "new")])
    scores = kd.evaluate_questions(words_model, table, out=tmp_path / "out")
    assert (scores["split"], scores["unknown_answers"], scores["unknown_words"]) == ("all", 1, 1)
    assert scores["accuracy"] == len(rows) / (len(rows) + 1) and scores["types"]["new"]["accuracy"] == 0
    assert "'=Is red" in (tmp_path / "out/predictions.csv").read_text()
    with pytest.raises(kd.InputError, match="already exists"):
        kd.evaluate_questions(words_model, table, out=tmp_path / "out")


@trains
@pytest.mark.slow
def test_an_interrupted_run_ends_with_the_same_weights_and_refuses_other_answers(
    questions_run, words_model, tmp_path
):
    def interrupt(epoch, logs):
        if epoch == 3:
            raise KeyboardInterrupt

    rows = made_questions(tmp_path)
    table, options = write_table(tmp_path, rows), {**TINY_QUESTIONS, "verbose": 0}
    with pytest.raises(KeyboardInterrupt):
        kd.train_on_questions(
            table,
            tmp_path / "run",
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)],
            **options,
        )
    changed = write_table(tmp_path, [(*rows[0][:2], "no", "order"), *rows[1:]], name="changed.csv")
    with pytest.raises(kd.InputError, match="data_sha256"):
        kd.train_on_questions(changed, tmp_path / "run", **options)
    kd.train_on_questions(table, tmp_path / "run", **options)
    for ours, theirs in zip(
        load_model(tmp_path / "run/model.keras").weights, words_model.weights, strict=True
    ):
        np.testing.assert_allclose(as_numpy(ours), as_numpy(theirs), atol=1e-5)


@pytest.mark.slow
def test_a_pretrained_stem_stays_frozen_and_its_stored_features_give_the_models_answers(
    tmp_path, monkeypatch
):
    def small(**options):
        return kd.DenseNet((1, 1, 1, 1), 4, **options)

    monkeypatch.setattr("keras_densenet.models.text_vqa.DenseNet121", small)
    weights, table = (
        made_weights(tmp_path, (1, 1, 1, 1), 4, 3),
        write_table(tmp_path, made_questions(tmp_path)),
    )
    settings = TINY_QUESTIONS | {"weights": weights, "image_size": 64, "epochs": 2}
    kd.train_on_questions(table, tmp_path / "run", **settings, verbose=0)
    model = load_model(tmp_path / "run/model.keras")
    source = small(weights=weights, include_top=False).get_layer("stage3_layer1").get_weights()
    for ours, theirs in zip(
        model.get_layer(TRUNK).get_layer("stage3_layer1").get_weights(), source, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    row = next(csv.DictReader((tmp_path / "run/predictions.csv").read_text().splitlines()))
    reply = kd.ask(model, tmp_path / row["path"], row["question"], explain=tmp_path / "why")
    assert reply.answer == row["predicted"] and reply.probability == pytest.approx(
        float(row["probability"]), abs=0.01
    )
    assert spec_of(model).image.resize == "pad" and kd.export(model, tmp_path / "served") < 1e-4


@pytest.mark.once
@given(st.lists(st.text("aZéÉ9²中_ ,'?<=$\t-", max_size=12), min_size=1, max_size=4))
def test_tensorflow_splits_words_as_python_does(texts):
    from keras_densenet.serving.text import tokenize, word_table

    vocabulary = vocabulary_of(texts)
    ours = tokenize([texts], word_table(vocabulary)).numpy()[0, :, :-1]
    assert ours.tolist() == token_ids(texts, vocabulary).tolist()


@pytest.mark.slow
def test_a_saved_model_takes_text_and_files(questions_run, words_model, tmp_path):
    import tensorflow as tf

    kd.export(words_model, tmp_path / "served")
    served, path = tf.saved_model.load(str(tmp_path / "served")), questions_run / "images/1.png"
    image = read_pixels(path, spec_of(words_model).image)[None].astype("float32")
    questions = tf.constant([["Is RED left of blue?", "is blue really left of red", ""]])
    for outputs in (
        served.signatures["serving_default"](image=image, questions=questions),
        served.signatures["ask_bytes"](image_bytes=tf.constant([path.read_bytes()]), questions=questions),
    ):
        assert outputs["answers"].numpy()[0, :2].tolist() == [b"yes", b"no"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="never seen too many"):
        served.signatures["serving_default"](image=image, questions=tf.constant([["How old is red?"]]))


@pytest.mark.once
@pytest.mark.slow
def test_onnx_and_litert_carry_the_vocabulary_that_their_token_ids_need(questions_run, words_model, tmp_path):
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    for format in ("onnx", "litert"):
        kd.export(words_model, tmp_path / format, format)
    session, interpreter = (
        onnxruntime.InferenceSession(tmp_path / "onnx"),
        Interpreter(str(tmp_path / "litert")),
    )
    words = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    assert [each.decode() for each in interpreter.get_signature_runner("vocabulary")()["vocabulary"]] == words
    inputs = {
        "image": read_pixels(questions_run / "images/1.png", spec_of(words_model).image)[None].astype(
            "float32"
        ),
        "questions": np.array(
            [[[words.index(each) for each in ["is", "red", "left", "of", "blue"]]]], "int32"
        ),
    }
    lite = interpreter.get_signature_runner("serving_default")(**inputs)["probabilities"]
    assert {spec_of(words_model).labels[each.argmax()] for each in (session.run(None, inputs)[0], lite)} == {
        "yes"
    }
