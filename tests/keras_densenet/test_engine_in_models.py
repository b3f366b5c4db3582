"""The CPU engine inside models, on each backend: when it runs, when it steps aside, and what it gives."""

import gc
import json
import re
import weakref
from contextlib import nullcontext

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
from keras_densenet.kernels import BACKEND_KERNELS, CPU_ENGINE
from keras_densenet.kernels.cpu import engine, launch
from keras_densenet.layers import FusedDenseLayer
from tests.helpers import disturb, pixels, run_python

BACKEND = keras.backend.backend()
IMAGES, TARGETS = pixels(4, 28, 24, 3), pixels(4, 3) / 255
TINY = {"input_shape": (28, 24, 3), "classes": 3, "classifier_activation": None}


@pytest.fixture
def calls(monkeypatch):
    """Grows with each forward call of the engine."""
    made, forward = [], engine.forward
    monkeypatch.setattr(engine, "forward", lambda *arguments: (made.append(None), forward(*arguments)))
    return made


def with_head(image, maps):
    return keras.Model(image, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(maps)))


def partly_frozen():
    model = kd.DenseNet((3,), 4, **TINY)
    model.get_layer("stage1_layer1").bottleneck.standardize.trainable = False
    model.get_layer("stage1_layer2").trainable = False
    return model


def branches():
    """A map in the middle of a block has a second reader, and the trunk is called twice."""
    trunk = kd.DenseNet((3,), 4, stem="small", bottleneck=False, **TINY)
    middle = keras.layers.GlobalMaxPooling2D()(trunk.get_layer("stage1_layer2").output)
    twin, image = keras.Model(trunk.input, trunk.output + middle[:, -3:]), keras.Input((28, 24, 3))
    return keras.Model(image, twin(image) - 2 * twin(keras.ops.flip(image, axis=3)))


def drop_in():
    image = keras.Input((28, 24, 3))
    x = keras.layers.Conv2D(5, 1, 2)(image / 255)
    frozen = FusedDenseLayer()
    frozen.norm1.trainable = False
    return with_head(image, frozen(FusedDenseLayer(room=32)(x)))


def strided_stem():
    options = {"stem": "strided", "stem_filters": (4, 5), "conditioning": "subject"}
    vqa = kd.DilatedDenseNetVQA((28, 24, 3), 7, 3, 4, 4, 0, blocks=(2,), **options)
    features = keras.Model(vqa.input["image"], vqa.get_layer("features").output)
    maps = keras.ops.reshape(features.output, (-1, 6 * 7, 6, features.output.shape[-1]))
    return with_head(features.input, maps)


MODELS = {
    "dilated": lambda: kd.DenseNet((2, 1, 1), 4, dilation_base=2, output_stride=8, **TINY),
    "walkthrough": lambda: kd.DenseNet((2, 1), 2, walkthrough=True, **TINY),
    **{build.__name__: build for build in (partly_frozen, branches, drop_in, strided_stem)},
}


@pytest.mark.parametrize(
    "name",
    [
        "branches",
        *(pytest.param(name, marks=pytest.mark.mainly(on="torch")) for name in MODELS if name != "branches"),
    ],
)
def test_the_engine_and_the_backends_kernels_train_and_predict_as_the_reference_does(
    name, calls, monkeypatch
):
    model = disturb(MODELS[name]())
    initial = model.get_weights()

    def results(context=nullcontext):
        model.set_weights(initial)
        model.compile(keras.optimizers.SGD(0.01), "mse")
        with context():
            loss = model.train_on_batch(IMAGES, TARGETS)
            changes = [new - old for new, old in zip(model.get_weights(), initial, strict=True)]
            return [loss, *changes, model.predict_on_batch(IMAGES)]

    expected = results(kd.reference_kernels)
    assert not calls
    with_engine, count = results(), len(calls)
    monkeypatch.setattr(CPU_ENGINE, "can_run", lambda *_: False)
    for found in (with_engine, results()):
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=0, atol=1e-6 + 1e-3 * np.abs(theirs).max())
    assert len(calls) == count > 0


def test_fit_evaluate_and_predict_use_it_and_the_same_seed_gives_the_same_run(calls, monkeypatch):
    monkeypatch.setattr(launch, "thread_count", lambda: 2)
    monkeypatch.setattr(launch, "WAKE_COST", 1)

    def run():
        keras.utils.set_random_seed(3)
        model = kd.DenseNet((1,), 8, dropout=0.3, stem="small", **TINY)
        model.compile("sgd", "mse")
        losses = model.fit(IMAGES, TARGETS, epochs=2, shuffle=False, verbose=0).history["loss"]
        return model, [losses, *model.get_weights()]

    (model, first), (_, second) = run(), run()
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one, other)
    for method, arguments in ((model.evaluate, (IMAGES, TARGETS)), (model.predict, (IMAGES,))):
        calls.clear()
        method(*arguments, verbose=0)
        assert len(calls) >= 4  # The stem, its standardisation, the layer and the last activation.


@pytest.mark.once
def test_tensorflow_never_builds_a_concatenation_that_only_the_engine_reads(tmp_path):
    import tensorflow as tf

    model = kd.DenseNet((3,), 4, stem="small", input_shape=(None, None, 3), classes=3)
    model.compile("sgd", "mse")
    model.train_on_batch(IMAGES, TARGETS)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        model.train_on_batch(IMAGES, TARGETS)
    trace = b"".join(path.read_bytes() for path in tmp_path.rglob("*.pb"))
    executed = b" ".join(re.findall(rb"stage1_layer[\w/]*:(\w+)", trace))
    assert b"PyFunc" in executed and b"Concat" not in executed


@pytest.mark.once
def test_tensorflow_keeps_it_out_of_xla_and_of_a_users_own_functions(calls):
    import tensorflow as tf

    model = kd.DenseNet((1,), 2, stem="small", **TINY)
    model.compile("sgd", "mse", jit_compile=True)
    model.train_on_batch(IMAGES, TARGETS)
    for training in (True, False):
        tf.function(lambda x, training=training: model(x, training=training))(IMAGES)
    assert not calls


@pytest.mark.once(on="jax")
def test_jaxs_own_transformations_and_export_work(calls):
    import jax

    model = kd.DenseNet((2,), 2, stem="small", include_preprocessing=False, **TINY)
    state = [
        [each.value for each in group] for group in (model.trainable_weights, model.non_trainable_weights)
    ]

    def train(x):
        return model.stateless_call(*state, x, training=True)[0].sum()

    exported = jax.export.export(jax.jit(train))(IMAGES)
    jax.jvp(jax.jit(model), [IMAGES], [IMAGES])
    assert "callback" not in exported.mlir_module() and not calls
    batches = np.stack([IMAGES, IMAGES[::-1] / 2])
    found = jax.jit(jax.vmap(jax.grad(jax.checkpoint(lambda x: train(x)))))(batches)
    with kd.reference_kernels():
        expected = jax.jit(jax.vmap(jax.grad(lambda x: train(x))))(batches)
    assert calls
    assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


WITHOUT_THE_PACKAGE = """
import sys, numpy as np
sys.modules["keras_densenet"] = sys.modules["numba"] = None
import tensorflow as tf
loaded = tf.saved_model.load(sys.argv[1])
print(loaded.serve(np.load(sys.argv[2])).numpy().tolist())
"""


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="Keras needs torch_xla to write a SavedModel from torch")
def test_keras_own_export_of_a_model_that_has_used_the_engine_loads_without_this_package(calls, tmp_path):
    model = disturb(kd.DenseNet((2, 1), 4, **TINY))
    model.compile("sgd", "mse")
    export = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: model.export(tmp_path / "model", verbose=False)
    )
    model.fit(IMAGES, TARGETS, validation_data=(IMAGES, TARGETS), callbacks=[export], verbose=0)
    assert calls
    folders = [tmp_path / "model"]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        tf.saved_model.save(model, tmp_path / "whole")
        folders.append(tmp_path / "whole")
    for folder in folders:
        graph = (folder / "saved_model.pb").read_bytes()
        assert b"PyFunc" not in graph and b"python_cpu_callback" not in graph
    np.save(tmp_path / "images.npy", IMAGES)
    process = run_python("-c", WITHOUT_THE_PACKAGE, tmp_path / "model", tmp_path / "images.npy")
    assert process.returncode == 0, process.stderr
    assert_allclose(json.loads(process.stdout), model.predict(IMAGES, verbose=0), atol=1e-4)


@pytest.mark.once(on="torch")
def test_torchs_exporters_get_no_call_to_python(calls):
    import torch

    model = disturb(kd.DenseNet((2,), 4, include_preprocessing=False, **TINY))
    with torch.no_grad():
        program = torch.export.export(model, (torch.tensor(IMAGES),))
        assert not calls and "aten.conv" in str(program.graph)
        assert_allclose(program.module()(torch.tensor(IMAGES / 2)), model(IMAGES / 2), rtol=1e-3, atol=1e-4)
    assert calls


@pytest.mark.once(on="torch")
def test_torchs_inference_mode_uses_it(calls):
    import torch

    model = disturb(kd.DenseNet((2,), 4, **TINY))
    expected = model(IMAGES).detach()
    assert not calls
    with torch.inference_mode():
        assert_allclose(model(IMAGES), expected, rtol=1e-4, atol=1e-5)
    assert calls


@pytest.mark.once(on="torch")
def test_a_training_call_without_a_backward_pass_leaves_nothing_alive():
    model = kd.DenseNet((2,), 4, stem="small", **TINY)
    buffer = weakref.ref(
        keras.Model(model.input, model.layers[-4].output)(IMAGES, training=True).shared.untyped_storage()
    )
    gc.collect()
    assert buffer() is None


@pytest.mark.once(on="torch")
def test_it_steps_aside_for_a_flop_counter_for_vectors_and_without_numbas_compiler(calls, monkeypatch):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model = kd.DenseNet((1,), 4, stem="small", **TINY)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            model(IMAGES)
        assert_array_equal(kd.layers.Activate()(TARGETS - 0.5), np.maximum(TARGETS - 0.5, 0))
        monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
        model(IMAGES)
    assert not calls and counter.get_total_flops() > 2 * 4 * 28 * 24 * 9 * 16 * 4


class GradientPenalty(keras.Model):
    def __init__(self, trunk):
        super().__init__()
        self.trunk = trunk

    def call(self, x):
        if BACKEND == "torch":
            import torch

            with torch.enable_grad():  # Keras builds a model without.
                x = x.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(self.trunk(x, training=False).sum(), x, create_graph=True)
        else:
            gradient = BACKEND_KERNELS.gradient(lambda x: keras.ops.sum(self.trunk(x, training=False)), x)
        return keras.ops.sum(gradient**2, axis=(1, 2))


@pytest.mark.mainly(on="torch")
def test_in_fit_an_inference_call_uses_it_unless_the_users_code_could_take_a_gradient_penalty(calls):
    trunk, image = (
        disturb(kd.DenseNet((1,), 2, stem="small", include_preprocessing=False, **TINY)),
        keras.Input((28, 24, 3)),
    )
    for model, used in (
        (GradientPenalty(trunk), False),
        (keras.Model(image, trunk(image, training=False)), True),
    ):
        model.built, before = True, trunk.get_weights()[0]
        model.compile(keras.optimizers.SGD(1e-3), "mse")
        model.train_on_batch(IMAGES / 255, TARGETS)
        assert bool(calls) == used and (trunk.get_weights()[0] != before).any()
