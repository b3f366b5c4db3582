"""The fast kernels give the reference's result, or step aside, or say that they cannot."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from keras_densenet.kernels import BACKEND_KERNELS, REFERENCE, select_kernels
from keras_densenet.utils.processes import child_process
from tests.helpers import ROOT, as_numpy, disturb, pixels, run_python, wait_for
from tests.keras_densenet.plain_densenet import plain_copy

BACKEND = keras.backend.backend()
SMALL = {"stem": "small", "classes": 3, "classifier_activation": None, "include_preprocessing": False}
IMAGES = pixels(4, 6, 6, 3) / 100 - 1


def only(backend):
    return pytest.mark.once(on=backend)


@pytest.fixture
def model():
    return disturb(kd.DenseNet((3, 1), 2, input_shape=(6, 6, 3), **SMALL))


def gradient_penalty(model, training=True):
    """The derivative of the squared norm of a gradient: a second derivative."""
    x = keras.ops.convert_to_tensor(IMAGES)

    def loss(x):
        variables = [
            [each.value for each in group]
            for group in (model.trainable_variables, model.non_trainable_variables)
        ]
        y = (
            model.stateless_call(*variables, x, training=training)[0]
            if BACKEND == "jax"
            else model(x, training=training)
        )
        return keras.ops.sum(keras.ops.sin(y))

    if BACKEND == "jax":
        import jax

        return jax.jit(jax.grad(lambda x: (jax.grad(loss)(x) ** 2).sum()))(x)
    if BACKEND == "torch":
        import torch

        (first,) = torch.autograd.grad(loss(x.requires_grad_()), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0]
    gradient = BACKEND_KERNELS.gradient
    return gradient(lambda x: keras.ops.sum(gradient(loss, x) ** 2), x)


def assert_close(found, expected, tolerance=1e-4):
    found, expected = as_numpy(found), as_numpy(expected)
    assert np.abs(expected).max() > 0
    assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


def test_a_second_derivative_is_right_or_names_the_reference_kernels(model):
    expected = gradient_penalty(plain_copy(model)[0])
    with kd.reference_kernels():
        assert_close(gradient_penalty(model), expected)
        at_inference = gradient_penalty(model, training=False)
    assert_close(gradient_penalty(model, training=False), at_inference)
    if BACKEND == "jax":
        assert_close(gradient_penalty(model), expected)
    else:
        with pytest.raises((kd.InputError, LookupError), match="reference_kernels"):
            gradient_penalty(model)


def test_the_environment_and_the_context_choose_the_reference(model, monkeypatch):
    def is_fast():
        return select_kernels(keras.ops.ones((1, 1, 1, 1)), model, training=True) is not REFERENCE

    with kd.reference_kernels():
        assert not is_fast()
    assert is_fast()
    monkeypatch.setenv("KERAS_DENSENET_KERNELS", "reference")
    assert not is_fast()
    monkeypatch.setenv("KERAS_DENSENET_KERNELS", "refrence")
    with pytest.raises(kd.InputError, match="KERAS_DENSENET_KERNELS"):
        is_fast()


@pytest.mark.mainly
@pytest.mark.parametrize("policy", ["float64", "bfloat16", "float16", "mixed_float16"])
def test_every_policy_trains_and_predicts_as_float32_does(policy):
    if policy == "float64" and BACKEND != "tensorflow":
        pytest.skip("Keras's own layers have float64 here only if it is enabled for the process")

    def results(policy):
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(policy)
        try:
            model = kd.DenseNet((2, 1), 4, dilation_base=2, input_shape=(16, 16, 3), classes=3)
        finally:
            keras.config.set_dtype_policy("float32")
        initial[:] = initial or model.get_weights()
        model.set_weights(initial)
        model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy", auto_scale_loss=False)
        losses = [float(model.train_on_batch(pixels(4, 16, 16, 3), np.arange(4) % 3)) for _ in range(3)]
        return [*losses, *np.ravel(model.predict_on_batch(pixels(1, 16, 16, 3))).astype("float32")]

    initial = []
    expected = results("float32")
    assert_allclose(results(policy), expected, atol=1e-4 if policy == "float64" else 0.06)


@only("tensorflow")
def test_a_persistent_tape_around_a_traced_call_gives_first_derivatives(model):
    import tensorflow as tf

    found = []
    for each in (model, plain_copy(model)[0]):
        x = tf.constant(IMAGES)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            value = tf.sin(tf.function(lambda x, each=each: each(x, training=True))(x))
        found.append(tape.gradient(value, x))
    assert_close(*found)


DETERMINISTIC = """
import tensorflow as tf, numpy as np, keras_densenet as kd
model = kd.DenseNet((2, 1), 2, input_shape=(16, 16, 3), classes=3)
model.get_layer("stage1_layer2").trainable = False
def step():
    with tf.GradientTape() as tape:
        loss = model(tf.random.stateless_uniform((2, 16, 16, 3), (0, 0), 0, 255), training=True)[:, 0]
    return tape.gradient(loss, model.trainable_weights[0])
def refused_on_a_gpu():
    operations = tf.function(step).get_concrete_function().graph.get_operations()
    return [op for op in operations if op.type == "FusedBatchNormGradV3" and not op.get_attr("is_training")]
assert refused_on_a_gpu()
weights, expected = model.get_weights(), step()
model.set_weights(weights)
tf.config.experimental.enable_op_determinism()
assert not refused_on_a_gpu()
np.testing.assert_allclose(step(), expected, atol=1e-5)
"""
MOVED_INTERNALS = """
import sys, tensorflow, numpy as np
sys.modules["tensorflow.compiler.tf2xla.python.xla"] = None
import keras_densenet as kd
model = kd.DenseNet((1,), 2, input_shape=(8, 8, 3), classes=2)
model.compile("sgd", "mse")
batch = np.random.default_rng(0).uniform(0, 255, (2, 8, 8, 3)), np.eye(2)
assert model.train_on_batch(*batch) > model.train_on_batch(*batch)
"""


@only("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("program", [DETERMINISTIC, MOVED_INTERNALS], ids=["determinism", "moved internals"])
def test_tensorflow_steps_aside(program):
    process = run_python("-c", program)
    assert process.returncode == 0, process.stderr


DILATED = """
import numpy as np, keras_densenet as kd
from tests.helpers import gradients, pixels
model = kd.DenseNet((2,), 2, dilation_base=2, stem="small", input_shape=(8, 8, 3), classes=2)
def both_modes():
    weights = model.get_weights()
    found = gradients(lambda x: model(x)[0, 0] + model(x, training=True)[0, 0], [pixels(2, 8, 8, 3)])
    model.set_weights(weights)
    return found
with kd.reference_kernels():
    expected = both_modes()
np.testing.assert_allclose(both_modes(), expected, rtol=1e-3, atol=1e-8)
"""


@only("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("onednn", "01")
def test_dilated_gradients_are_right_with_onednn_and_without(onednn):
    process = run_python("-c", DILATED, TF_ENABLE_ONEDNN_OPTS=onednn)
    assert process.returncode == 0, process.stderr


@only("torch")
def test_editing_or_saving_a_layers_output_touches_no_other(model, tmp_path):
    import torch

    probe = keras.Model(model.input, [model.get_layer(f"stage1_layer{index}").output for index in (1, 2, 3)])
    first, second, third = probe(IMAGES)
    with kd.reference_kernels():
        expected = probe(IMAGES)
    with torch.no_grad():
        second.zero_()
    assert not as_numpy(second).any()
    assert_close(first, expected[0])
    assert_close(third, expected[2])
    torch.save(first, tmp_path / "first.pt")
    loaded = torch.load(tmp_path / "first.pt", weights_only=True)
    assert loaded.untyped_storage().nbytes() == 4 * first.numel() and torch.equal(loaded, first)


@only("torch")
@pytest.mark.parametrize("training", [True, False])
def test_in_place_operations_and_hooks_on_a_layers_output_give_the_references_gradients(model, training):
    import torch

    def gradients():
        inner = model.get_layer("stage1_layer2")
        maps, output = keras.Model(model.input, [inner.output, model.output])(IMAGES, training=training)
        (to_maps,) = torch.autograd.grad(output.sin().sum(), maps, retain_graph=True)
        edited = maps.clone() if kernel_reference else maps
        loss = output.sin().sum() + torch.relu_(edited).square().sum()
        return to_maps, *torch.autograd.grad(loss, [each.value for each in model.trainable_weights])

    kernel_reference, weights = False, model.get_weights()
    found = gradients()
    model.set_weights(weights)
    kernel_reference = True  # Stock autograd refuses an edit of a tensor that it has saved.
    with kd.reference_kernels():
        for ours, theirs in zip(found, gradients(), strict=True):
            assert_close(ours, theirs)


@only("torch")
def test_torchs_own_modes_work_as_with_stock_layers(model):
    import torch

    def results(model):
        x, kernel = torch.tensor(IMAGES), model.trainable_weights[0].value
        jacobian = torch.func.jacrev(model)(x)
        (twice,) = torch.autograd.grad((model(x) * model(x, training=True)).sum(), kernel)
        with torch.autocast("cpu", torch.bfloat16):
            output = model(x, training=True)
        return jacobian, twice, output.float(), torch.autograd.grad(output.sin().sum(), kernel)[0]

    plain = plain_copy(model)[0]
    for layer in model.layers:  # As in the copy.
        for weight in layer.non_trainable_weights:
            weight.assign(np.full(weight.shape, float("variance" in weight.name)))
    for ours, theirs, tolerance in zip(results(model), results(plain), (1e-4, 1e-4, 0.05, 0.2), strict=True):
        assert_close(ours, theirs, tolerance)


@only("torch")
def test_a_device_other_than_the_cpu_and_cuda_gets_the_reference(model):
    import torch

    assert select_kernels(torch.ones(1, device="meta"), model, training=True) is REFERENCE


@pytest.mark.once
def test_a_child_leaves_standard_input_free_and_ends_with_its_parent(tmp_path):
    (tmp_path / "child.py").write_text(
        "import os, time\nfrom keras_densenet.utils.processes import exit_with_parent\n"
        "exit_with_parent()\nprint(os.read(0, 1), flush=True)\ntime.sleep(200)"
    )
    log = tmp_path / "log"
    with child_process(
        "child", (), log, {"PYTHONPATH": f"{tmp_path}:{ROOT}", "KERAS_BACKEND": "jax"}
    ) as process:
        wait_for(lambda: b"b''" in log.read_bytes(), process)
        process.stdin.close()
        assert process.wait(20) == 1
