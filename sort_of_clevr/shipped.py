"""The trained model that comes with the package."""

from importlib import resources

import keras

from keras_densenet.utils.files import load_model


def pretrained_model() -> keras.Model:
    """The result of `keras-densenet train --preset best`, uncompiled."""
    with resources.as_file(resources.files("sort_of_clevr") / "best.keras") as path:
        return load_model(path)
