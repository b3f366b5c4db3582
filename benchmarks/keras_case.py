"""Measures one Keras model, through `fit`, `predict`, `classify` or its ONNX export."""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

import keras_densenet as kd
from benchmarks.keras_models import build
from benchmarks.measure import Case, read_case, report, time_calls, time_onnx


def random_batch(case: Case) -> tuple[Any, np.ndarray]:
    random = np.random.default_rng(0)
    images = random.uniform(0, 255, (case.batch, case.size, case.size, 3)).astype("float32")
    if case.model not in ("paper", "quick"):
        return images, random.integers(10, size=case.batch)
    questions = np.eye(11, dtype="float32")[random.integers(6, size=(case.batch, 20))]
    return {"image": images, "questions": questions}, random.integers(10, size=(case.batch, 20))


def time_fit(model: keras.Model, case: Case) -> list[float]:
    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            if not np.isfinite(logs["loss"]):  # Reading the loss also waits for the device.
                raise FloatingPointError("The loss is not finite.")
            ends.append(time.perf_counter())

    batch = random_batch(case)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(
        (batch for _ in range(10**6)),
        steps_per_epoch=2 + case.steps,
        callbacks=[Clock()],
        shuffle=False,
        verbose=0,
    )
    return ends


def time_predict(model: keras.Model, case: Case) -> list[float]:
    """Batches within one call: on TensorFlow, whole calls end on a coarse grid of times."""
    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
            keras.ops.convert_to_numpy(logs["outputs"])  # Waits for the device.
            ends.append(time.perf_counter())

    images = np.concatenate([random_batch(case)[0]] * (2 + case.steps))
    model.predict(images, case.batch, verbose=0, callbacks=[Clock()])
    return ends


def time_classify(model: keras.Model, case: Case) -> list[float]:
    """From JPEG files to labels. The peer does what Keras's documentation shows."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.jpg") for index in range(case.batch)]
        for path, image in zip(paths, random_batch(replace(case, size=24))[0], strict=True):
            Image.fromarray(image.astype("uint8")).resize((500, 375)).save(path)

        def stock() -> object:
            images = [keras.utils.load_img(path, target_size=(case.size, case.size)) for path in paths]
            batch = np.stack([keras.utils.img_to_array(image) for image in images])
            return model.predict(keras.applications.densenet.preprocess_input(batch), verbose=0).argsort()

        ours = partial(kd.classify, model, paths)
        return time_calls((lambda: list(ours())) if case.library == "ours" else stock, 2 + case.steps)


def device_peak() -> int:
    """Peak bytes on a GPU, or 0 without one."""
    backend = sys.modules[keras.backend.backend()]
    if backend.__name__ == "jax":
        return (backend.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if backend.__name__ == "torch":
        return backend.cuda.max_memory_allocated() if backend.cuda.is_available() else 0
    return (
        backend.config.experimental.get_memory_info("GPU:0")["peak"]
        if backend.config.list_physical_devices("GPU")
        else 0
    )


def main(case: Case) -> None:
    keras.config.set_dtype_policy(case.precision)
    began = time.perf_counter()
    model, inputs = build(case), random_batch(case)[0]
    if case.task == "train":
        ends = time_fit(model, case)
    elif case.task == "predict":
        ends = time_predict(model, case)
    elif case.task == "classify":
        ends = time_classify(model, case)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            kd.export(model, Path(scratch, "model.onnx"), "onnx")
            ends = time_onnx(Path(scratch, "model.onnx"), inputs, 2 + case.steps)
    report(case, began, ends, device_peak())


if __name__ == "__main__":
    main(read_case())
