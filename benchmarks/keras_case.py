"""Measures one Keras model, through `fit`, `predict`, `classify` or its ONNX export."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_densenet as kd
from benchmarks.keras_models import build
from benchmarks.measure import Case, Clock, read_case


def random_batch(case: Case) -> tuple[Any, np.ndarray]:
    random = np.random.default_rng(0)
    images = random.uniform(0, 255, (case.batch, case.size, case.size, 3)).astype("float32")
    if case.model not in ("paper", "quick"):
        return images, random.integers(10, size=case.batch)
    questions = np.eye(11, dtype="float32")[random.integers(6, size=(case.batch, 20))]
    return {"image": images, "questions": questions}, random.integers(10, size=(case.batch, 20))


def time_fit(model: keras.Model, clock: Clock) -> None:
    class Timing(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            if not np.isfinite(logs["loss"]):  # Reading the loss also waits for the device.
                raise FloatingPointError("The loss is not finite.")
            clock.end_step()

    batch = random_batch(clock.case)
    if device_peak():  # As torchvision's is, the batch is on the GPU.
        batch = keras.tree.map_structure(keras.ops.convert_to_tensor, batch)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(
        (batch for _ in range(10**6)),
        steps_per_epoch=clock.count,
        callbacks=[Timing()],
        shuffle=False,
        verbose=0,
    )


def time_predict(model: keras.Model, clock: Clock) -> None:
    """Batches within one call: on TensorFlow, whole calls end on a coarse grid of times."""

    class Timing(keras.callbacks.Callback):
        def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
            keras.ops.convert_to_numpy(logs["outputs"])  # Waits for the device.
            clock.end_step()

    images = np.concatenate([random_batch(clock.case)[0]] * clock.count)
    model.predict(images, clock.case.batch, verbose=0, callbacks=[Timing()])


def time_classify(model: keras.Model, clock: Clock) -> None:
    """From JPEG files to labels. The peer does what Keras's documentation shows."""
    case = clock.case
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.jpg") for index in range(case.batch)]
        for path, image in zip(paths, random_batch(replace(case, size=24))[0], strict=True):
            Image.fromarray(image.astype("uint8")).resize((500, 375)).save(path)

        def stock() -> object:
            images = [keras.utils.load_img(path, target_size=(case.size, case.size)) for path in paths]
            batch = np.stack([keras.utils.img_to_array(image) for image in images])
            return model.predict(keras.applications.densenet.preprocess_input(batch), verbose=0).argsort()

        ours = partial(kd.classify, model, paths)
        clock.time_calls((lambda: list(ours())) if case.library == "ours" else stock)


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


def export_int8(path: Path) -> None:
    """With the published weights, whose negative scales cost a clip that initial weights would not."""
    (folder := path.with_name("crops")).mkdir()
    for index, photo in enumerate(load_sample_images().images * 16):
        Image.fromarray(photo[:, 6 * index :][:, :427]).save(folder / f"{index}.png")
    kd.export(kd.DenseNet121(), path, "onnx", int8=True, calibrate=folder)


def main(case: Case) -> None:
    keras.config.set_dtype_policy("float32" if case.precision == "int8" else case.precision)
    clock = Clock(case)
    if case.task == "onnx":
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            if case.precision == "int8":
                export_int8(path)
            else:
                kd.export(build(case), path, "onnx")
            clock.time_onnx(path, random_batch(case)[0])
    else:
        {"train": time_fit, "predict": time_predict, "classify": time_classify}[case.task](build(case), clock)
    clock.report(device_peak())


if __name__ == "__main__":
    main(read_case())
