"""The named inputs and output that every format serves."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_densenet.models import inspection

Served: TypeAlias = Callable[[dict[str, np.ndarray]], np.ndarray]


def input_specs(model: keras.Model) -> dict[str, tf.TensorSpec]:
    inputs = model.input if inspection.answers_questions(model) else {"image": model.inputs[0]}
    return {name: tf.TensorSpec((None, *inputs[name].shape[1:]), tf.float32, name) for name in sorted(inputs)}


def named_function(model: keras.Model) -> Callable[..., dict[str, Any]]:
    """From `image` in 0–255 and perhaps `questions`, to "probabilities" or "logits"."""
    names = list(input_specs(model))
    output = "logits" if inspection.returns_logits(model) else "probabilities"

    def serve(*inputs: Any) -> dict[str, Any]:
        named = dict(zip(names, inputs, strict=True))
        return {output: inspection.call_on_pixels(partial(model, training=False), model, named)}

    return serve


def signed_archive(model: keras.Model) -> keras.export.ExportArchive:
    """An archive with the signatures "serving_default", and "labels" from indices to names."""
    labels, archive = inspection.labels_of(model), keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", named_function(model), list(input_specs(model).values()))
    archive.add_endpoint(
        "labels",
        lambda indices: {"labels": tf.gather(labels, indices)},
        [tf.TensorSpec((None,), tf.int32, "indices")],
    )
    return archive
