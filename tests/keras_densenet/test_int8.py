import json

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from PIL import Image

import keras_densenet as kd
import sort_of_clevr as soc
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.models.spec import ModelSpec, spec_of
from keras_densenet.serving.int8.plan import View
from keras_densenet.serving.int8.report import compare
from keras_densenet.serving.int8.rewriting import quantize
from keras_densenet.serving.int8.samples import UNLABELLED, Samples, read_samples
from keras_densenet.serving.int8.weights import round_kernel
from keras_densenet.serving.sample import Sample
from tests.helpers import disturb, pixels

numbers = st.floats(-4, 4).map(lambda value: round(value, 2))


def run(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


def blobs(count, seed=0):
    """Smooth images that differ from one another, as noise does not."""
    small = [Image.fromarray(each.astype("uint8")) for each in pixels(count, 3, 3, 3, seed=seed)]
    return np.stack([np.asarray(each.resize((32, 32)), "float32") for each in small])


def write_images(folder, images):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image.astype("uint8")).save(folder / f"{index}.png")


@pytest.mark.once(on="torch")
@given(arrays(float, (4, 2, 5), elements=numbers), arrays(float, 5, elements=numbers))
def test_a_view_is_its_scales_shifts_and_relus(layers, x):
    view = View("", (), np.ones(5), np.zeros(5), np.full(5, -np.inf), np.full(5, np.inf))
    expected = x
    for scale, shift in layers:
        view, expected = view.affine(scale, shift).relu(), np.maximum(expected * scale + shift, 0)
        assert_allclose(view.gain * x.clip(view.low, view.high) + view.offset, expected, atol=1e-9)


@pytest.mark.once(on="torch")
@given(arrays(float, (3, 5, 3, 3), elements=numbers))
def test_no_two_neighbouring_products_saturate_16_bits(kernel):
    whole, scale = round_kernel(kernel, np.zeros(3))
    assert (np.abs(whole * scale[:, None, None, None] - kernel) <= 0.51 * scale[:, None, None, None]).all()
    rows = whole.transpose(0, 2, 3, 1).reshape(3, -1)
    for part in (rows.clip(0), rows.clip(max=0)):
        assert 255 * np.abs(part[:, 1:] + part[:, :-1]).max() < 2**15


def stock_layers_around_fused_ones():
    image = keras.Input((32, 32, 3))
    x = kd.applications._trunk(keras.layers.Rescaling(1 / 127.5, -1)(image), (1, 1))
    return keras.Model(image, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(x)))


def bare_convolutions_on_top():
    trunk = kd.DenseNet((1,), 4, input_shape=(32, 32, 3), include_top=False)
    x = keras.layers.Conv2D(8, 3, padding="same")(keras.layers.Conv2D(8, 1)(trunk.output))
    return keras.Model(trunk.input, x)


def densenet(**options):
    return lambda: kd.DenseNet((2, 2), 8, **{"input_shape": (32, 32, 3)} | options, include_top=False)


@pytest.mark.once
@pytest.mark.parametrize(
    ("build", "conversions"),
    [
        pytest.param(densenet(input_shape=(None, None, 3)), 1, id="bottlenecks"),
        pytest.param(densenet(bottleneck=False, stem="small", dilation_base=2), 1, id="dilated"),
        pytest.param(stock_layers_around_fused_ones, 1, id="drop-in", marks=pytest.mark.slow),
        pytest.param(bare_convolutions_on_top, 2, id="own layers", marks=pytest.mark.slow),
        pytest.param(densenet(output_stride=4), 2, id="output stride", marks=pytest.mark.slow),
        pytest.param(densenet(walkthrough=True), 1, id="walkthrough", marks=pytest.mark.slow),
    ],
)
def test_every_convolution_runs_on_bytes_and_the_outputs_stay_close(tmp_path, build, conversions):
    model = disturb(build())
    for weight in model.weights:
        if weight.name in ("scale", "gamma"):  # Falling and dead channels, as trained networks have.
            weight.assign(weight * np.resize([1, -1, 1, 0, 1e-9, 1, 1], weight.shape))
    kd.export(model, tmp_path / "float.onnx", "onnx")
    quantized = quantize(onnx.load(tmp_path / "float.onnx"), [{"image": blobs(64)}])
    onnx.checker.check_model(quantized, full_check=True)
    kinds = [node.op_type for node in quantized.graph.node]
    assert "Conv" not in kinds
    assert kinds.count("QuantizeLinear") == conversions
    assert {node.domain for node in quantized.graph.node} == {""}
    images = blobs(16, seed=1)
    found, expected = run(quantized, {"image": images}), model.predict_on_batch(images)
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected - expected.mean(axis=0))


@pytest.mark.parametrize(
    "format",
    [
        pytest.param("onnx", marks=pytest.mark.mainly(on="torch")),
        pytest.param("litert", marks=[pytest.mark.once, pytest.mark.slow]),
    ],
)
def test_the_report_has_the_accuracy_that_evaluate_finds(tmp_path, classifier, format):
    for seed, (split, name) in enumerate(
        (split, name) for split in ("train", "test") for name in ("ant", "fox")
    ):
        write_images(tmp_path / "data" / split / name, blobs(10 + seed, seed))
    report = kd.export(classifier, tmp_path / "model", format, int8=True, calibrate=tmp_path / "data")
    assert (report.calibration_images, report.checked_images) == (21, 25)
    assert report.float_accuracy == pytest.approx(kd.evaluate(classifier, tmp_path / "data")["accuracy"])
    assert report.size == (tmp_path / "model").stat().st_size
    assert report.agreement > 0.9


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize(("format", "ternary"), [("onnx", False), ("onnx", True), ("litert", False)])
def test_the_shipped_models_keep_their_accuracy(tmp_path, format, ternary):
    scenes = soc.dataset("validation", scenes=64, ternary=ternary)
    report = kd.export(soc.pretrained_model(ternary), tmp_path / "model", format, int8=True, calibrate=scenes)
    assert report.accuracy > report.float_accuracy - 0.01 > 0.95
    assert report.size < report.float_size / 2
    if format == "onnx":
        metadata = onnxruntime.InferenceSession(tmp_path / "model").get_modelmeta().custom_metadata_map
        assert json.loads(metadata["labels"])[:2] == ["yes", "no"]


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_model_of_words_is_calibrated_on_its_table(tmp_path, words_model, questions_run, format):
    table = questions_run / "questions.csv"
    report = kd.export(words_model, tmp_path / "model", format, int8=True, calibrate=table)
    assert report.agreement > 0.8
    assert report.accuracy == pytest.approx(report.float_accuracy, abs=0.1)


@pytest.mark.once(on="torch")
def test_copies_and_blank_images_are_not_used_and_foreign_labels_give_no_accuracy(tmp_path, classifier):
    write_images(tmp_path / "one", [*blobs(10), np.zeros((32, 32, 3))])
    write_images(tmp_path / "other", blobs(10))
    samples = read_samples(spec_of(classifier), tmp_path, None, None)
    images = [sample.inputs["image"].tobytes() for sample in samples.calibration + samples.held_out]
    assert (len(samples.held_out), len(images), len(set(images))) == (5, 10, 10)
    assert "no output in the model" in samples.why_unlabelled


@pytest.mark.once(on="torch")
def test_what_cannot_be_calibrated_is_refused(tmp_path, classifier):
    write_images(tmp_path / "few", blobs(7))
    for format, options, cause in (
        ("onnx", {"int8": True, "calibrate": tmp_path / "few"}, "at least 8 different images"),
        ("onnx", {"int8": True, "calibrate": tmp_path / "absent"}, "does not exist"),
        ("onnx", {"int8": True}, "together"),
        ("onnx", {"calibrate": tmp_path / "few"}, "together"),
        ("saved_model", {"int8": True, "calibrate": tmp_path / "few"}, "onnx or litert"),
    ):
        with pytest.raises(kd.InputError, match=cause):
            kd.export(classifier, tmp_path / "model", format, **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.once
@pytest.mark.slow
def test_litert_gives_up_ranges_that_are_too_coarse(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_densenet.serving.litert.MAX_ERROR", 0)
    scenes = soc.dataset("validation", scenes=16)
    report = kd.export(soc.pretrained_model(), tmp_path / "model", "litert", int8=True, calibrate=scenes)
    assert report.method == "dynamic" and report.agreement > 0.98 and report.size < report.float_size / 2


def compared(folder, output, floats, ours, truth=None):
    """The report on two exports that return these rows."""
    rows = {folder / "float": np.float32(floats), folder / "int8": np.float32(ours)}
    for path in rows:
        path.touch()
    held_out = [
        Sample({"image": np.array(index)}, UNLABELLED if truth is None else np.array([truth[index]]))
        for index in range(len(floats))
    ]
    spec = ModelSpec(ImageSpec((1, 1, 1)), "none", output, labels=("a", "b"))

    def load(path):
        return lambda inputs: rows[path][int(inputs["image"])][None]

    return compare(spec, Samples([], held_out), load, folder / "int8", folder / "float", "static")


@pytest.mark.once(on="torch")
def test_close_calls_may_change_and_clear_ones_may_not(tmp_path):
    sure, close = [[0.9, 0.1]], [[0.51, 0.49]]
    flipped = sure * 80 + [[0.4, 0.6]] * 20
    report = compared(tmp_path, "classes", sure * 80 + close * 20, flipped)
    assert (report.agreement, report.expected_loss, report.accuracy) == (
        0.8,
        pytest.approx(0.004, abs=1e-6),
        None,
    )
    with pytest.raises(kd.ExportError, match=r"changes 20\.0% of the answers"):
        compared(tmp_path, "classes", sure * 100, flipped)
    with pytest.raises(kd.ExportError, match=r"changes 40\.0% of the answers"):
        compared(tmp_path, "classes", close * 100, close * 60 + [[0.4, 0.6]] * 40)
    with pytest.raises(kd.ExportError, match=r"accuracy is 80\.0%, against 100\.0%"):
        compared(tmp_path, "classes", sure * 80 + close * 20, flipped, truth=[0] * 100)
    with pytest.raises(kd.ExportError, match="much worse"):
        compared(tmp_path, "labels", sure * 100, flipped)
    truth = [[1, -1]] * 50 + [[0, 0]] * 50
    assert compared(tmp_path, "labels", sure * 100, sure * 100, truth).accuracy == pytest.approx(100 / 150)


@pytest.mark.once
def test_a_much_worse_export_leaves_nothing(tmp_path, monkeypatch):
    from keras_densenet.serving.int8 import calibration

    monkeypatch.setattr(calibration, "MARGIN", 0.02)
    scenes = soc.dataset("validation", scenes=8)
    with pytest.raises(kd.ExportError, match="much worse"):
        kd.export(soc.pretrained_model(), tmp_path / "model.onnx", "onnx", int8=True, calibrate=scenes)
    assert not list(tmp_path.iterdir())
