"""The CPU engine on arrays, against the reference in float64. Nothing in it checks bounds, so guards do."""

import os
import platform
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
from keras_densenet.kernels.cpu import launch, memory, threads, winograd
from keras_densenet.kernels.cpu_adapter import WEIGHT_FIELDS, EngineCall
from keras_densenet.kernels.reference import Kernels
from keras_densenet.kernels.steps import Step, tensors_of, with_tensors
from tests.helpers import run_python

pytestmark = pytest.mark.once  # TensorFlow has float64 without a setting.

GUARD, POISON = 64, 0x7FC0DEAD  # A NaN, so that reading a guard or an unwritten value shows too.
KINDS = ("bottleneck", "basic", "drop-in", "average_pool", "max_pool", "identity", "transition", "stem")


@contextmanager
def guarded(thread_count):
    """Every array, scratch included, gets guards. Even the smallest job is shared among the threads."""
    whole_arrays = []

    def empty(shape):
        whole_arrays.append(np.full(np.prod(shape, dtype=int) + 2 * GUARD, POISON, "uint32"))
        return whole_arrays[-1][GUARD:-GUARD].view("float32").reshape(shape)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "empty", empty)
        patch.setattr(launch, "_idle_scratch", type("Unused", (list,), {"append": lambda *_: None})())
        patch.setattr(launch, "WAKE_COST", 1)
        patch.setattr(launch, "thread_count", lambda: thread_count)
        yield
    assert all((each[:GUARD] == POISON).all() and (each[-GUARD:] == POISON).all() for each in whole_arrays)


class Maker:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def array(self, *shape, spread=1.0, mean=0.0):
        result = memory.empty(shape)
        result[...] = self.random.normal(mean, spread, shape)
        return result

    def norm(self, channels, frozen):
        if not frozen:
            return Step(batch_statistics=True)
        return Step(mean=self.array(channels), variance=self.array(channels, spread=0.1, mean=1.5))

    def activated(self, step, channels):
        return step._replace(scale=self.array(channels), shift=self.array(channels, spread=0.5), relu=True)

    def convolved(self, step, size, channels, filters, rate=1, dropout=0.0):
        kernel = self.array(size, size, channels, filters, spread=1 / size / channels**0.5)
        seed = self.random.integers(-(2**31), 2**31, 2, "int32") if dropout else None
        return step._replace(operation="convolve", kernel=kernel, rate=rate, dropout=dropout, seed=seed)

    def layer(self, kind, channels, filters, rate=1, dropout=0.0, frozen=False):
        """The steps, and whether their output is appended."""

        def composite(step, size, channels, filters):
            return self.convolved(self.activated(step, channels), size, channels, filters, rate, dropout)

        if kind == "basic":
            return [composite(Step(), 3, channels, filters), self.norm(filters, frozen)], True
        if kind in ("bottleneck", "drop-in"):
            first = composite(
                self.norm(channels, frozen) if kind == "drop-in" else Step(), 1, channels, 2 * filters
            )
            second = composite(self.norm(2 * filters, frozen), 3, 2 * filters, filters)
            return [first, second] + [self.norm(filters, frozen)] * (kind == "bottleneck"), True
        if kind == "transition":
            return [
                composite(Step(), 1, channels, filters),
                Step("average_pool"),
                self.norm(filters, frozen),
            ], False
        if kind == "stem":
            step = self.convolved(Step(), (1, 3, 7)[rate % 3], channels, filters)
            return [step._replace(operation="convolve_valid", stride=1 + frozen)], False
        return [self.activated(self.norm(channels, frozen), channels)._replace(operation=kind)], False


def forward(steps, parts, appends=False):
    call, inputs = EngineCall.of(steps, parts, appends), [*parts, *tensors_of(steps)]
    return call, inputs, call.forward(inputs)


def dropout_mask(shape, rate, seed):
    identity = np.eye(shape[-1], dtype="float32")[None, None]
    return forward([Step("convolve", kernel=identity, dropout=rate, seed=seed)], [np.ones(shape, "float32")])[
        2
    ][-1]


class Reference(Kernels):
    """With the engine's dropout masks. `margin` is how near a ReLU came to falling the other way."""

    margin = np.inf

    def relu(self, x):
        self.margin = min(self.margin, np.abs(x).min())
        return super().relu(x)

    def dropout(self, x, rate, seed):
        return x * dropout_mask(tuple(x.shape), rate, seed).astype("float64")


def compare(make, steps, parts, appends, margin, ill_conditioned=False):
    """If `ill_conditioned`, the error may also be a few times that of the reference itself in float32."""
    import tensorflow as tf

    call, inputs, outputs = forward(steps, parts, appends)
    shape = outputs[-1].shape
    gradient = make.array(*shape[:-1], shape[-1] + appends * sum(part.shape[-1] for part in parts))
    saved = [*call.residuals(inputs, outputs), gradient]
    grads = [result for each in call.backward_calls() for result in each.backward(saved)]
    found = [outputs[-1], *call.split(outputs)[0], *grads]

    def expected(dtype):
        reference, floats = Reference(), ("mean", "variance", *WEIGHT_FIELDS)
        cast = with_tensors(steps, (tf.constant(each, dtype) for each in tensors_of(steps, floats)), floats)
        sources = [tf.constant(np.concatenate(parts, axis=-1), dtype), *tensors_of(cast, WEIGHT_FIELDS)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            new, statistics, _ = reference.run(sources[0], cast, training=False)
            y = ops.concatenate([sources[0], new], axis=-1) if appends else new
        assume(reference.margin > margin)
        return list(
            map(np.array, [new, *statistics, *tape.gradient(y, sources, tf.constant(gradient, dtype))])
        )

    exact = expected("float64")
    for ours, theirs, rounded in zip(
        found, exact, expected("float32") if ill_conditioned else exact, strict=True
    ):
        relative = (1e-3 if ill_conditioned else 1e-4) * max(1, np.abs(theirs).max())
        assert_allclose(ours, theirs, rtol=0, atol=relative + 10 * np.abs(rounded - theirs).max())


WIDTHS = st.sampled_from([1, 3, 4, 12, 16, 17, 32, 40, 70])


@pytest.mark.parametrize("kind", KINDS)
@settings(suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much])
@given(
    size=st.tuples(st.integers(1, 10), st.integers(2, 15), st.integers(2, 15)),
    widths=st.lists(WIDTHS, min_size=1, max_size=4),
    filters=WIDTHS,
    rate=st.sampled_from([1, 1, 2, 3, 5, 9, 40]),
    dropout=st.sampled_from([0, 0.3]),
    frozen=st.booleans(),
    thread_count=st.integers(1, 3),
)
@example(size=(9, 10, 10), widths=[70, 70, 3], filters=17, rate=9, dropout=0.3, frozen=False, thread_count=1)
@example(size=(3, 19, 21), widths=[40, 3], filters=32, rate=2, dropout=0, frozen=False, thread_count=2)
def test_outputs_statistics_and_gradients_equal_the_reference(
    kind, size, widths, filters, rate, dropout, frozen, thread_count
):
    size = (size[0], size[1] + 6, size[2] + 6) if kind == "stem" else size
    assume(np.prod(size) >= 32)  # Normalising a few values magnifies rounding errors.
    with guarded(thread_count):
        make = Maker()
        steps, appends = make.layer(kind, sum(widths), filters, rate, dropout, frozen)
        compare(make, steps, [make.array(*size, width) for width in widths], appends, margin=2e-6)


@pytest.mark.parametrize("kind", ["identity", "drop-in", "after a convolution"])
@settings(max_examples=8, suppress_health_check=[HealthCheck.filter_too_much])
@given(seed=st.integers(0, 999), thread_count=st.integers(1, 2))
def test_a_mean_of_a_thousand_times_the_spread_costs_no_more_than_float32s_rounding(kind, seed, thread_count):
    with guarded(thread_count):
        make = Maker(seed)
        if kind in KINDS:
            steps, appends = make.layer(kind, 3, 2)
        else:
            steps, appends = [make.convolved(Step(), 1, 3, 2), make.norm(2, frozen=False)], True
        x = make.array(4, 7, 7, 3, mean=1000)
        compare(make, steps, [x], appends, margin=2e-4, ill_conditioned=True)
        variance = forward([Step(batch_statistics=True)], [x])[2][1]
    assert_allclose(variance, x.astype("float64").var(axis=(0, 1, 2)), rtol=1e-6)


@pytest.mark.parametrize("rate", [0.03, 0.5, 0.9])
def test_dropout_has_its_rate_and_masks_independent_across_channels_positions_and_steps(rate):
    first, second = (dropout_mask((8, 40, 40, 7), rate, np.array([5, step])) for step in (0, 1))
    assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert_allclose((first == 0).mean(axis=(0, 1, 2)), rate, atol=0.02)
    columns = np.concatenate([first, second, np.roll(first, 1, axis=2)], axis=-1).reshape(-1, 21)
    assert_allclose(np.corrcoef(columns, rowvar=False), np.eye(21), atol=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_nan_reaches_the_output_of_its_image_alone(kind):
    make = Maker()
    (steps, appends), x = make.layer(kind, 5, 4, frozen=True), make.array(3, 13, 13, 5)
    x[1, 6, 6, 0] = np.nan
    assert np.isnan(forward(steps, [x], appends)[2][-1]).any(axis=(1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize("size", [(3, 30), (30, 3), (3, 3)])
def test_weights_that_see_only_padding_get_a_gradient_of_exactly_zero(size):
    make = Maker()
    call, inputs, outputs = forward([make.convolved(Step(), 3, 4, 4, rate=3)], [make.array(2, *size, 4)])
    _, grad_kernel = call.backward([*call.residuals(inputs, outputs), make.array(2, *size, 4)])
    assert_array_equal(grad_kernel.any(axis=(2, 3)), np.outer(*([side > 3, 1, side > 3] for side in size)))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 25))
def test_the_tiles_hold_each_position_once(height, width, rate):
    inner = winograd.patches(height, width, rate)[:, 1:5, 1:5]
    assert sorted(inner[inner >= 0]) == list(range(height * width))


@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(0, 30)), max_size=40))
def test_the_pool_never_hands_out_memory_in_use_and_gets_all_of_it_back(requests):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "REGION", 2**13)
        pool, alive = memory.Pool(), {}
        for mark, (size, dropped) in enumerate(requests):
            alive[mark] = pool.take(4 * size).reshape(1, size)[0]  # Only a view is kept.
            alive[mark][:] = mark
            assert memory.address(alive[mark]) * 4 == alive[mark].ctypes.data
            assert alive[mark].ctypes.data % memory.ALIGNMENT == 0
            alive.pop(dropped, None)
            assert all((array == key).all() for key, array in alive.items())
        alive.clear()
        count = len(pool.regions)
        whole = [pool.take(len(region)) for region in list(pool.regions)]
        assert len(pool.regions) == count == len(whole)


@given(st.integers(0, 50), st.integers(0, 10**9), st.integers(1, 70))
def test_shares_cover_the_tasks_and_none_is_empty(tasks, cost, thread_count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "thread_count", lambda: thread_count)
        bounds = launch._divide(tasks, cost)
    assert (bounds[0], bounds[-1]) == (0, tasks) and len(bounds) - 1 <= thread_count
    assert not tasks or min(np.diff(bounds)) > 0


def test_the_caller_runs_the_shares_of_threads_that_are_held_up_and_gets_their_errors(monkeypatch):
    monkeypatch.setattr(threads, "_workers", threads.Workers())
    release, ran = threading.Event(), []
    threads._workers.submit([release.wait] * 2)
    threads.run_shares(lambda share: ran.append((share, threading.get_ident())), 3)
    release.set()
    assert ran == [(share, threading.get_ident()) for share in range(3)]
    with pytest.raises(ZeroDivisionError):
        threads.run_shares(lambda share: (time.sleep(0.01), 1 / (share - 1)), 2)


def test_threads_follow_the_cores_and_the_limit(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: list(range(48)))
    for limit, expected in (("", 48), ("0", 48), ("3", 3), ("64", 48)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert threads.thread_count.__wrapped__() == expected


def bottleneck_output(seed):
    make = Maker(seed)
    return forward(make.layer("bottleneck", 40, 16)[0], [make.array(4, 16, 16, 40)], True)[2][-1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_side_by_side_and_a_forked_child_get_the_same_results(monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    monkeypatch.setattr(launch, "thread_count", lambda: 2)
    expected = [bottleneck_output(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(bottleneck_output, [0, 1, 2, 3] * 10)), expected * 10)
    with memory._pool.lock:  # As if another thread were allocating.
        if (child := os.fork()) == 0:
            os._exit(int(not np.array_equal(bottleneck_output(0), expected[0])))
    assert os.waitpid(child, 0)[1] == 0


TARGETS = {"AVX2": ("haswell", "+avx,+avx2,+fma", 8), "no extensions": ("generic", "", 4)}


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_other_processors_get_their_own_vectors_and_the_same_results(target, tmp_path):
    name, features, lanes = TARGETS[target]
    if name == "haswell" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("AVX2 is an extension of x86")
    environment = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    program = f"""
import sys, pytest
from keras_densenet.kernels.cpu import simd
assert simd.LANES == {lanes}
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", {__file__!r}, "-k", "reference or thousand or nan"]))
"""
    process = run_python("-c", program, **environment)
    assert process.returncode == 0, process.stdout + process.stderr


READ_ONLY = """
import sys, tempfile, numpy as np, keras_densenet as kd
assert "numba" not in sys.modules
model = kd.DenseNet((1, 1), 4, input_shape=(64, 64, 3), classes=2)
assert "numba" not in sys.modules

def refuse_the_package(*args, dir=None, create=tempfile.TemporaryFile, **options):
    if dir and dir.endswith("__pycache__"):  # Permissions would not stop root.
        raise PermissionError(dir)
    return create(*args, dir=dir, **options)

tempfile.TemporaryFile = refuse_the_package
model.predict_on_batch(np.full((2, 64, 64, 3), 9, "float32"))
from keras_densenet.kernels.cpu import spatial
print(spatial.forward.stats.cache_path, len(spatial.forward.stats.cache_hits))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.system() != "Linux", reason="it sets XDG_CACHE_HOME")
def test_numba_is_imported_late_and_a_read_only_install_caches_in_the_users_folder(tmp_path):
    for hits in "01":
        process = run_python("-c", READ_ONLY, XDG_CACHE_HOME=str(tmp_path), KERAS_BACKEND="torch")
        assert process.returncode == 0, process.stderr
        assert process.stdout.startswith(str(tmp_path)) and process.stdout.split()[-1] == hits


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_has_gradients_of_zero(kind):
    with guarded(2):
        make = Maker()
        steps, appends = make.layer(kind, 5, 4, frozen=True)
        call, inputs, outputs = forward(steps, [make.array(0, 9, 9, 5)], appends)
        saved = [
            *call.residuals(inputs, outputs),
            make.array(*outputs[-1].shape[:-1], outputs[-1].shape[-1] + 5 * appends),
        ]
        assert not any(result.any() for each in call.backward_calls() for result in each.backward(saved))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Step("average_pool"), "too small"),
        (Step("convolve", kernel=np.ones((3, 3, 2, 4), "float32")), "does not fit"),
        (Step("convolve_valid", kernel=np.ones((1, 1, 3, 4), "float64")), "float64 kernel"),
    ],
)
def test_what_the_kernels_would_misread_is_refused(step, cause):
    with pytest.raises(kd.InputError, match=cause):
        forward([step], [np.ones((2, 1, 5, 3), "float32")])
