"""TensorFlow's SavedModel."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.decoding import decode_pixels
from keras_densenet.serving.signature import (
    Served,
    input_specs,
    named_function,
    output_labels,
    signed_archive,
)

TOP = 5


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    specs, named, asks = input_specs(model), named_function(model, spec), spec.output == "answers"

    def serve(inputs: Any) -> Any:
        (output,) = named(*([inputs[name] for name in specs] if asks else [inputs])).values()
        return output

    archive = signed_archive(model, spec)
    archive.add_endpoint("serve", serve, [specs if asks else specs["image"]])
    if spec.output not in ("answers", "features") and spec.image.shape[-1] in (1, 3):
        archive.add_endpoint(
            "classify_bytes",
            lambda image_bytes: _classify_bytes(spec, serve, image_bytes),
            [tf.TensorSpec((None,), tf.string, "image_bytes")],
        )
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "labels.json").write_text(json.dumps(output_labels(spec)))
    (path / "assets.extra" / "spec.json").write_text(json.dumps(asdict(spec)))


def _classify_bytes(spec: ModelSpec, serve: Any, image_bytes: Any) -> dict[str, Any]:
    images = tf.map_fn(partial(decode_pixels, spec=spec.image), image_bytes, fn_output_signature=tf.float32)
    scores, indices = tf.math.top_k(spec.probabilities(serve(images)), min(TOP, len(spec.labels)))
    return {"indices": indices, "labels": tf.gather(spec.labels, indices), "scores": scores}


def load(path: Path) -> Served:
    loaded = tf.saved_model.load(str(path))
    return lambda inputs: next(iter(loaded.signatures["serving_default"](**inputs).values())).numpy()
