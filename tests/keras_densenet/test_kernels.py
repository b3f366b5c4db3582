"""Each backend's kernels against the reference ones, forward and backward."""

import numpy as np
import pytest
from keras import ops
from keras.random import SeedGenerator
from numpy.testing import assert_allclose

from keras_densenet.kernels import BACKEND_KERNELS
from keras_densenet.kernels.reference import Kernels, PostOp
from tests.helpers import as_numpy, gradients

SHAPE = (4, 7, 10, 6)
STEPS = [
    ("convolve", (1, 1), (1, 1)),
    ("convolve", (3, 3), (1, 1)),
    ("convolve", (3, 3), (2, 2)),
    ("convolve", (3, 3), (6, 6)),
    ("convolve", (1, 3), (1, 8)),
    ("average_pool", None, None),
    ("max_pool", None, None),
    ("identity", None, None),
]


def two_dense_layers(using, x, scale, shift, post_op):
    new, whole = using.activate_in_training(x[..., :3], scale[:3], shift[3:], PostOp("identity"), last=False)
    whole = using.append(whole, new, room=0)
    return using.activate_in_training(whole, scale, shift, post_op, last=True)[:1]


def standardize_activate(using, x, scale, shift, post_op):
    return using.standardize_activate(x, scale, shift, post_op)


def standardize_then_infer(using, x, scale, shift, post_op):
    x, mean, variance = using.standardize(x)
    return (
        using.activate(using.normalize(x, ops.ones(6) / 3, ops.ones(6) * 2), scale, shift, post_op),
        mean,
        variance,
    )


@pytest.mark.parametrize("kernel", [two_dense_layers, standardize_activate, standardize_then_infer])
@pytest.mark.parametrize(("name", "size", "rate"), STEPS)
def test_outputs_and_gradients_equal_the_reference_form(kernel, name, size, rate):
    random = np.random.default_rng(0)
    # Whole numbers make ties for the pooling; one scale is zero and some are negative.
    arrays = [random.integers(-2, 5, SHAPE), [1.1, -0.7, 0, 0.4, 2.3, -1.3], random.normal(size=6) + 0.5]
    arrays += [random.normal(size=(*size, 6, 3))] if size else []
    arrays = [np.asarray(array, "float32") for array in arrays]

    def results(using):
        def outputs(x, scale, shift, *weights):
            return kernel(using, x, scale, shift, PostOp(name, weights, (rate,) if rate else ()))

        values = [as_numpy(value) for value in outputs(*map(ops.convert_to_tensor, arrays))]
        direction = ops.convert_to_tensor(np.random.default_rng(1).normal(size=values[0].shape), "float32")
        return values + gradients(lambda *tensors: ops.sum(outputs(*tensors)[0] * direction), arrays)

    assert type(BACKEND_KERNELS) is not Kernels
    for fast, plain in zip(results(BACKEND_KERNELS), results(Kernels()), strict=True):
        assert_allclose(fast, plain, rtol=1e-4, atol=2e-5 * np.abs(plain).max())


@pytest.mark.parametrize("rate", [0.03, 0.5, 0.9])
def test_dropout_has_the_reference_forms_values_and_rate_and_independent_masks(rate):
    ones, seeds = ops.ones((8, 40, 40, 7)), SeedGenerator(0)
    first, second, plain = (
        as_numpy(using.dropout(ones, rate, seeds)) for using in (BACKEND_KERNELS, BACKEND_KERNELS, Kernels())
    )
    assert_allclose(np.unique(first), np.unique(plain), rtol=2e-4)
    assert_allclose((first == 0).mean(axis=(0, 1, 2)), rate, atol=0.02)
    by_channel = np.concatenate([first, second], axis=-1).reshape(-1, 14)
    assert_allclose(np.corrcoef(by_channel, rowvar=False), np.eye(14), atol=0.05)


def test_dropouts_gradient_uses_the_same_mask():
    def half_square(x):
        return ops.sum(ops.square(BACKEND_KERNELS.dropout(x, 0.5, SeedGenerator(0)))) / 2

    (found,) = gradients(half_square, [np.ones(SHAPE, "float32")])
    assert set(np.unique(found)) == {0, 4} and 0.45 < (found == 4).mean() < 0.55


def test_two_branches_may_append_to_one_concatenation():
    first, second, left, right = (np.full((2, 3, 3, 2), value, "float32") for value in range(4))
    trunk = BACKEND_KERNELS.append(ops.convert_to_tensor(first), ops.convert_to_tensor(second), room=2)
    branches = [BACKEND_KERNELS.append(trunk, ops.convert_to_tensor(new), room=0) for new in (left, right)]
    for branch, new in zip(branches, (left, right), strict=True):
        assert_allclose(as_numpy(branch), np.concatenate([first, second, new], axis=-1))
