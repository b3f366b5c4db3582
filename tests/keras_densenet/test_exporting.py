import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_densenet as kd
import sort_of_clevr as soc
from tests.helpers import as_numpy, contents, disturb, pixels, run_python

TENSORFLOW_ALONE = """
import sys
sys.modules["keras_densenet"] = sys.modules["sort_of_clevr"] = None
import numpy as np, tensorflow as tf
served, data = tf.saved_model.load(sys.argv[1]), np.load(sys.argv[2])
for images, count in ((1, 1), (2, 36), (7, 4)):
    inputs = {"image": data["image"][:images], "questions": data["questions"][:images, :count]}
    for found in (served.serve(inputs), served.signatures["serving_default"](**inputs)["probabilities"]):
        np.testing.assert_allclose(found, data["expected"][:images, :count], atol=1e-4)
print(b" ".join(served.signatures["labels"](indices=tf.range(10))["labels"].numpy()).decode())
"""


def scenes(count=7):
    return next(soc.dataset("test", count, scenes=count).as_numpy_iterator())[0]


@pytest.fixture(scope="module")
def served_classifier(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "classifier"
    kd.export(classifier, path)
    return path


@pytest.mark.mainly
def test_tensorflow_alone_serves_a_trained_vqa_model(tmp_path, trained_vqa):
    kd.export(trained_vqa, tmp_path / "served")
    np.savez(tmp_path / "data.npz", expected=trained_vqa.predict(scenes(), verbose=0), **scenes())
    process = run_python("-c", TENSORFLOW_ALONE, tmp_path / "served", tmp_path / "data.npz")
    assert process.returncode == 0, process.stderr
    assert tuple(process.stdout.split()) == soc.ANSWERS
    assert tuple(json.loads((tmp_path / "served/assets.extra/labels.json").read_text())) == soc.ANSWERS


@pytest.mark.mainly
def test_a_classifier_is_served_at_any_batch_size(served_classifier, classifier):
    served = tf.saved_model.load(served_classifier)
    for count in (1, 5):
        images = pixels(count, 32, 32, 3, seed=count)
        assert_allclose(served.serve(images), as_numpy(classifier(images)), atol=1e-4)


@pytest.mark.once
@pytest.mark.slow
def test_saved_model_cli_runs_it(tmp_path, served_classifier, classifier):
    np.save(tmp_path / "image.npy", pixels(2, 32, 32, 3))
    arguments = ("--dir", served_classifier, "--tag_set", "serve", "--signature_def", "serving_default")
    files = ("--inputs", f"image={tmp_path / 'image.npy'}", "--outdir", tmp_path)
    process = run_python(Path(sys.executable).with_name("saved_model_cli"), "run", *arguments, *files)
    assert process.returncode == 0, process.stderr
    assert_allclose(
        np.load(tmp_path / "probabilities.npy"), as_numpy(classifier(pixels(2, 32, 32, 3))), atol=1e-4
    )


def run_onnx(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session.run(["probabilities"], inputs)[0], json.loads(
        session.get_modelmeta().custom_metadata_map["labels"]
    )


def run_litert(path, inputs):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner
    probabilities = runner("serving_default")(**inputs)["probabilities"]
    labels = runner("labels")(indices=np.arange(probabilities.shape[-1], dtype="int32"))["labels"]
    return probabilities, [label.decode() for label in labels]


@pytest.mark.parametrize(
    ("format", "run"),
    [
        pytest.param("onnx", run_onnx, marks=pytest.mark.mainly(on="torch")),
        pytest.param("litert", run_litert, marks=pytest.mark.mainly(on="jax")),
    ],
)
def test_other_runtimes_give_the_models_answers(tmp_path, trained_vqa, format, run):
    kd.export(trained_vqa, tmp_path / "exported", format)
    found, labels = run(tmp_path / "exported", scenes())
    assert_allclose(found, trained_vqa.predict(scenes(), verbose=0), atol=1e-4)
    assert tuple(labels) == soc.ANSWERS


@pytest.mark.slow
@pytest.mark.parametrize(("format", "run"), [("onnx", run_onnx), ("litert", run_litert)])
def test_other_runtimes_take_the_other_models(tmp_path, classifier, format, run):
    models = {"classifier": (classifier, {"image": pixels(2, 32, 32, 3)})}
    for way in ("head", "question"):
        models[way] = (kd.DilatedDenseNetVQA(growth_rate=2, blocks=(2,), conditioning=way), scenes(2))
    ternary = next(soc.dataset("test", 2, scenes=2, ternary=True).as_numpy_iterator())[0]
    pairs = kd.DilatedDenseNetVQA(question_size=18, growth_rate=2, blocks=(1,), conditioning="pair")
    models["pair"] = (pairs, ternary)
    for name, (model, inputs) in models.items():
        kd.export(model, tmp_path / name, format)
        expected = model.predict_on_batch(inputs if "questions" in inputs else inputs["image"])
        assert_allclose(run(tmp_path / name, inputs)[0], expected, atol=1e-4)


@pytest.mark.slow
def test_a_mixed_precision_model_without_scaling_exports_in_float32_with_scaling(tmp_path, classifier):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        options = {"input_shape": (None, None, 3), "classes": 6, "include_preprocessing": False}
        model = kd.DenseNet((2, 1), 4, dilation_base=2, **options)
        model.set_weights(classifier.get_weights())
        kd.export(model, tmp_path / "served", scaling="imagenet")
    finally:
        keras.config.set_dtype_policy("float32")
    served = tf.saved_model.load(tmp_path / "served")
    assert_allclose(served.serve(pixels(2, 32, 32, 3)), as_numpy(classifier(pixels(2, 32, 32, 3))), atol=1e-4)


@pytest.mark.skipif(
    keras.backend.backend() == "torch", reason="Keras exports dict inputs on the other two only"
)
@pytest.mark.mainly
def test_keras_own_export_works(tmp_path, trained_vqa, classifier):
    for model, inputs in ((trained_vqa, scenes(3)), (classifier, pixels(3, 32, 32, 3))):
        model.export(tmp_path / model.name, verbose=False)
        served = tf.saved_model.load(tmp_path / model.name)
        assert_allclose(served.serve(inputs), model.predict_on_batch(inputs), atol=1e-4)


@pytest.mark.once
def test_an_export_that_differs_leaves_nothing(tmp_path, classifier, monkeypatch):
    from keras_densenet.serving import saved_model

    write, other = saved_model.write, keras.models.clone_model(classifier)
    monkeypatch.setattr(saved_model, "write", lambda _, spec, path: write(other, spec, path))
    with pytest.raises(kd.ExportError, match="differs from the model"):
        kd.export(classifier, tmp_path / "served")
    assert not list(tmp_path.iterdir())


@pytest.mark.once
def test_an_existing_path_and_a_foreign_model_are_refused(tmp_path, served_classifier, classifier):
    before = contents(served_classifier)
    with pytest.raises(kd.InputError, match="already exists"):
        kd.export(classifier, served_classifier)
    assert contents(served_classifier) == before
    with pytest.raises(kd.InputError, match="not an image classifier"):
        kd.export(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), tmp_path / "foreign")


@pytest.mark.mainly
def test_onnx_takes_any_image_size_with_dilation(tmp_path):
    model = disturb(kd.DenseNet((3, 2), 2, dilation_base=2, input_shape=(None, None, 3), classes=3))
    kd.export(model, tmp_path / "model.onnx", "onnx")
    for images in (pixels(1, 33, 50, 3), pixels(2, 12, 8, 3)):
        found = run_onnx(tmp_path / "model.onnx", {"image": images})[0]
        assert_allclose(found, model.predict_on_batch(images), atol=1e-4)


@pytest.mark.mainly
def test_a_headless_model_exports_features_and_scaling_is_never_assumed(tmp_path):
    trunk = disturb(kd.DenseNet((1,), 2, include_top=False, pooling="avg", include_preprocessing=False))
    with pytest.raises(kd.InputError, match="--scaling"):
        kd.export(trunk, tmp_path / "served")
    kd.export(trunk, tmp_path / "served", scaling="unit")
    signatures, images = tf.saved_model.load(tmp_path / "served").signatures, pixels(2, 32, 32, 3)
    assert "classify_bytes" not in signatures
    found = signatures["serving_default"](image=images)["features"]
    assert_allclose(found, trunk.predict_on_batch(images / 255), atol=1e-4)


@pytest.mark.once
def test_a_model_with_bare_operations_is_exported(classifier, tmp_path):
    image = keras.Input((32, 32, 3))
    model = keras.Model(image, classifier(keras.ops.flip(image, axis=2)))
    assert kd.export(model, tmp_path / "served") < 1e-4
