"""TensorFlow's SavedModel."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_densenet.models import inspection
from keras_densenet.serving.decoding import decode_and_crop
from keras_densenet.serving.signature import Served, input_specs, named_function, signed_archive

TOP = 5


def write(model: keras.Model, path: Path) -> None:
    specs, named, labels = input_specs(model), named_function(model), inspection.labels_of(model)
    asks = inspection.answers_questions(model)

    def serve(inputs: Any) -> Any:
        (output,) = named(*([inputs[name] for name in specs] if asks else [inputs])).values()
        return output

    archive = signed_archive(model)
    archive.add_endpoint("serve", serve, [specs if asks else specs["image"]])
    if not asks and specs["image"].shape[-1] in (1, 3):
        archive.add_endpoint(
            "classify_bytes",
            lambda image_bytes: _classify_bytes(model, serve, image_bytes),
            [tf.TensorSpec((None,), tf.string, "image_bytes")],
        )
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "labels.json").write_text(json.dumps(labels))


def _classify_bytes(model: keras.Model, serve: Any, image_bytes: Any) -> dict[str, Any]:
    shape = inspection.image_shape(model)
    scores = serve(
        tf.map_fn(partial(decode_and_crop, shape=shape), image_bytes, fn_output_signature=tf.float32)
    )
    if inspection.returns_logits(model):
        scores = tf.nn.softmax(scores)
    labels = inspection.labels_of(model)
    scores, indices = tf.math.top_k(scores, min(TOP, len(labels)))
    return {"indices": indices, "labels": tf.gather(labels, indices), "scores": scores}


def load(path: Path) -> Served:
    loaded = tf.saved_model.load(str(path))
    return lambda inputs: next(iter(loaded.signatures["serving_default"](**inputs).values())).numpy()
