"""The named inputs and output that every format serves."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_densenet.models.spec import ModelSpec, answers_questions


def input_specs(model: keras.Model) -> dict[str, tf.TensorSpec]:
    inputs = model.input if answers_questions(model) else {"image": model.inputs[0]}
    return {
        name: tf.TensorSpec((None, *each.shape[1:]), tf.int32 if each.dtype == "int32" else tf.float32, name)
        for name, each in sorted(inputs.items())
    }


def named_function(model: keras.Model, spec: ModelSpec) -> Callable[..., dict[str, Any]]:
    """From `image` in 0–255 and perhaps `questions`, to "probabilities", "logits" or "features"."""
    names = list(input_specs(model))
    output = "features" if spec.output == "features" else "logits" if spec.logits else "probabilities"

    def serve(*inputs: Any) -> dict[str, Any]:
        named = dict(zip(names, inputs, strict=True))
        return {output: model(spec.model_inputs(named), training=False)}

    return serve


def output_labels(spec: ModelSpec) -> list[str]:
    """A name for each output. A yes-or-no model's only output is the probability of yes."""
    return list(spec.labels[1:] if spec.output == "binary" else spec.labels)


def word_lists(spec: ModelSpec) -> dict[str, list[str]]:
    """What every format carries: the "labels", and the "vocabulary" of a model that reads words."""
    return {"labels": output_labels(spec)} | (
        {"vocabulary": list(spec.vocabulary)} if spec.vocabulary else {}
    )


def signed_archive(
    model: keras.Model, spec: ModelSpec, name: str = "serving_default"
) -> keras.export.ExportArchive:
    """An archive with the model as the signature `name`, and "labels" from indices to names.

    With a vocabulary, "vocabulary" returns all of it.
    """
    labels, archive = output_labels(spec), keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(name, named_function(model, spec), list(input_specs(model).values()))
    if labels:
        archive.add_endpoint(
            "labels",
            lambda indices: {"labels": tf.gather(labels, indices)},
            [tf.TensorSpec((None,), tf.int32, "indices")],
        )
    if spec.vocabulary:
        archive.add_endpoint("vocabulary", lambda: {"vocabulary": tf.constant(spec.vocabulary)}, [])
    return archive
