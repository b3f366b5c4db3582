import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
from keras_densenet import training
from keras_densenet.training import optimizers
from keras_densenet.training.folders import claim_folder, read_settings
from keras_densenet.training.optimizers import ConvolutionMuon, warmup_cosine
from keras_densenet.utils.files import write_json
from tests.helpers import contents, pixels


def line():
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])


def adam(model):
    model.compile(keras.optimizers.Adam(warmup_cosine(0.1, 0, 8, 0.25)), "mse")


def batches(_first, value=1.0):
    while True:
        yield np.full((2, 1), value, "float32"), np.zeros((2, 1), "float32")


class Interrupt(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt


def test_a_resumed_run_keeps_its_optimizer_and_its_best_epoch(tmp_path):
    # The loss falls, so with it as the score the first epoch is the best, from before the break.
    options = {"epochs": 4, "steps_per_epoch": 2, "monitor": "loss", "verbose": 0}
    first, resumed = line(), line()
    training.fit(first, adam, batches, **options | {"epochs": 1})
    unbroken = training.fit(line(), adam, batches, **options)
    with pytest.raises(KeyboardInterrupt):
        training.fit(line(), adam, batches, checkpoints=tmp_path, callbacks=[Interrupt()], **options)
    history = training.fit(resumed, adam, batches, checkpoints=tmp_path, **options)
    assert [epoch["loss"] for epoch in history] == [epoch["loss"] for epoch in unbroken]
    assert_array_equal(resumed.get_weights()[0], first.get_weights()[0])
    assert {path.name for path in tmp_path.iterdir()} == {
        "history.json",
        "epoch-1.npz",
        "epoch-4.npz",
    }


@pytest.mark.once
@pytest.mark.parametrize(("last", "best"), [(0.2083333284, 2), (0.2083, 1)])
def test_of_scores_that_differ_only_by_rounding_the_later_is_the_best(last, best):
    scores, weights, model = iter([0.2083333433, last]), [], line()

    def validate(model):
        weights.append(model.get_weights()[0])
        return {"score": next(scores)}

    options = {"epochs": 2, "steps_per_epoch": 2, "monitor": "val_score", "verbose": 0}
    training.fit(model, adam, batches, validate=validate, **options)
    assert weights[0] != weights[1] and model.get_weights()[0] == weights[best - 1]


def test_a_loss_that_turns_nan_stops_the_run_before_anything_is_saved(tmp_path):
    options = {"epochs": 2, "steps_per_epoch": 2, "monitor": "loss", "verbose": 0, "checkpoints": tmp_path}
    with pytest.raises(kd.DivergedError, match="epoch 1: the loss became nan"):
        training.fit(line(), adam, lambda first: batches(first, np.nan), **options)
    assert not contents(tmp_path)


@pytest.mark.once
def test_a_folder_serves_one_run_and_is_otherwise_untouched(tmp_path):
    def refused(folder, kind, settings, cause):
        before = contents(tmp_path)
        with pytest.raises(kd.InputError, match=cause), claim_folder(folder, kind, settings):
            pass
        assert contents(tmp_path) == before

    with claim_folder(tmp_path / "run", "train", {"epochs": 3}):
        refused(tmp_path / "run", "train", {"epochs": 3}, "Another process")
        refused(tmp_path / "run", "train", {"epochs": 4}, "Another process")
    # As after kill -9 in the first epoch, nothing is there to resume, so other settings may have the folder.
    with claim_folder(tmp_path / "run", "train", {"epochs": 9}):
        assert read_settings(tmp_path / "run", "train") == {"epochs": 9}
    with claim_folder(tmp_path / "run", "train", {"epochs": 3}):
        write_json(tmp_path / "run" / "checkpoints" / "history.json", [])
    refused(tmp_path / "run", "train", {"epochs": 4}, "epochs is 3 there and 4 here")
    refused(tmp_path / "run", "tune", {"epochs": 3}, "something other")
    refused(tmp_path, "train", {}, "something other")
    refused(tmp_path / "run" / "run.json", "train", {}, "is a file")

    (tmp_path / "run" / ".partial-killed").mkdir()
    with claim_folder(tmp_path / "run", "train", {"epochs": 3}):
        assert not (tmp_path / "run" / ".partial-killed").exists()


def test_muon_orthogonalises_convolution_kernels_and_gives_other_weights_adam():
    random = np.random.default_rng(0)
    shapes = {"kernel": (3, 3, 4, 6), "stem": (3, 3, 4, 6), "dense": (5, 6)}
    weights = [keras.Variable(np.zeros(shape, "float32"), name=name) for name, shape in shapes.items()]
    gradients = [
        (random.normal(size=shape) * np.geomspace(1, 20, 6)).astype("float32") for shape in shapes.values()
    ]
    optimizer = ConvolutionMuon(0.1, exclude_layers=["stem"], weight_decay=None, adam_weight_decay=None)
    optimizer.apply(list(map(keras.ops.convert_to_tensor, gradients)), weights)

    # Newton-Schulz brings every singular value near 1, and keeps the singular vectors.
    left, _, right = np.linalg.svd(gradients[0].reshape(36, 6), full_matrices=False)
    update = left.T @ weights[0].numpy().reshape(36, 6) @ right.T / (-0.1 * 0.2 * np.sqrt(36))
    assert_allclose(update, np.diag(np.diag(update)), atol=1e-3)
    assert_allclose(np.diag(update), 1, atol=0.35)
    for weight, gradient in zip(weights[1:], gradients[1:], strict=True):
        assert_allclose(weight.numpy(), -0.1 * np.sign(gradient), atol=1e-3)


def test_weights_without_muon_take_the_steps_of_keras_adamw_and_the_others_their_own_decay():
    rate, found = warmup_cosine(0.1, 0, 5, 0.2), []
    for optimizer in (
        ConvolutionMuon(rate, weight_decay=0.3, adam_weight_decay=0.1),
        keras.optimizers.AdamW(rate, 0.1),
    ):
        weights = [keras.Variable(pixels(3, 4) / 255), keras.Variable(np.ones((1, 1, 3, 2), "float32"))]
        for step in range(4):
            gradients = [pixels(3, 4, seed=step) - 100, np.zeros((1, 1, 3, 2), "float32")]
            optimizer.apply(list(map(keras.ops.convert_to_tensor, gradients)), weights)
        found.append([each.numpy() for each in weights])
    assert_allclose(found[0][0], found[1][0], rtol=1e-4, atol=1e-6)
    assert_allclose(found[0][1], np.prod([1 - 0.3 * float(rate(step)) for step in range(4)]), rtol=1e-5)


def test_our_adam_takes_the_steps_of_keras_adam():
    found = []
    for build in (optimizers.adam, lambda rate, decay: keras.optimizers.Adam(rate, weight_decay=decay)):
        weight, optimizer = keras.Variable(pixels(3, 4) / 255), build(warmup_cosine(0.1, 0, 5, 0.2), 0.1)
        for step in range(4):
            optimizer.apply([keras.ops.convert_to_tensor(pixels(3, 4, seed=step) - 100)], [weight])
        found.append([each.numpy() for each in (weight, *optimizer.variables)])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
