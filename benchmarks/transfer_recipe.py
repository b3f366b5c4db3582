"""The recipe of Keras's transfer-learning guide, on a folder with train/ and test/, from either import."""

import argparse
import importlib
import tempfile
import time
from pathlib import Path
from typing import Any

import keras

import keras_densenet as kd
from keras_densenet.training.devices.tensorflow_devices import without_autotuning


def tutorial(densenet: Any, data: Path, weights: Path, size: int) -> float:
    """Train a new head for two epochs, then everything for one at a low rate. Returns the test accuracy."""
    # With autotuning, each call of `fit` ends after a wait of up to a minute, which would hide any
    # difference.
    train, test = (
        without_autotuning(
            keras.utils.image_dataset_from_directory(data / split, image_size=(size, size), verbose=False)
        )
        for split in ("train", "test")
    )
    augment = keras.Sequential([keras.layers.RandomFlip("horizontal"), keras.layers.RandomRotation(0.1)])
    base = densenet.DenseNet121(include_top=False, weights=str(weights), input_shape=(size, size, 3))
    image = keras.Input((size, size, 3))
    features = base(densenet.preprocess_input(augment(image)), training=False)
    features = keras.layers.Dropout(0.2)(keras.layers.GlobalAveragePooling2D()(features))
    model = keras.Model(image, keras.layers.Dense(len(list((data / "train").iterdir())), "softmax")(features))
    for base.trainable, rate, epochs in ((False, 1e-3, 2), (True, 1e-5, 1)):
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(train, epochs=epochs, shuffle=False, verbose=0)
    return model.evaluate(test, verbose=0)[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfer_recipe", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("module", choices=["keras.applications.densenet", "keras_densenet.applications"])
    parser.add_argument("--image-size", type=int, default=64)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # Both start from the same file of ImageNet weights, in Keras's own layout.
        weights, stock = Path(scratch, "imagenet.weights.h5"), keras.applications.DenseNet121(False, None)
        stock.set_weights(kd.applications.DenseNet121(include_top=False).get_weights())
        stock.save_weights(weights)
        keras.utils.set_random_seed(0)
        began = time.perf_counter()
        accuracy = tutorial(
            importlib.import_module(options.module), options.data, weights, options.image_size
        )
    print(f"{options.module}: {accuracy:.2%} in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
