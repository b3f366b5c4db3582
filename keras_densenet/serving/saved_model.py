"""TensorFlow's SavedModel."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.decoding import decode_pixels
from keras_densenet.serving.sample import Served
from keras_densenet.serving.signature import input_specs, named_function, signed_archive, word_lists
from keras_densenet.serving.text import tokenize, word_table
from keras_densenet.utils.files import read_json

TOP = 5
IMAGE_BYTES = tf.TensorSpec((None,), tf.string, "image_bytes")


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    specs, named, asks = input_specs(model), named_function(model, spec), spec.output == "answers"

    def serve(inputs: Any) -> Any:
        (output,) = named(*([inputs[name] for name in specs] if asks else [inputs])).values()
        return output

    archive = signed_archive(model, spec, "from_token_ids" if spec.vocabulary else "serving_default")
    archive.add_endpoint("serve", serve, [specs if asks else specs["image"]])
    if spec.vocabulary:
        _add_text_endpoints(archive, spec, serve, specs["image"])
    if spec.output not in ("answers", "features") and spec.image.shape[-1] in (1, 3):
        archive.add_endpoint(
            "classify_bytes", lambda image_bytes: _classify_bytes(spec, serve, image_bytes), [IMAGE_BYTES]
        )
    archive.write_out(str(path), verbose=False)
    (path / "assets.extra").mkdir()
    for name, content in {**word_lists(spec), "spec": asdict(spec)}.items():
        (path / "assets.extra" / f"{name}.json").write_text(json.dumps(content))


def _decoded(spec: ModelSpec, image_bytes: Any) -> Any:
    return tf.map_fn(partial(decode_pixels, spec=spec.image), image_bytes, fn_output_signature=tf.float32)


def _classify_bytes(spec: ModelSpec, serve: Any, image_bytes: Any) -> dict[str, Any]:
    probabilities = spec.probabilities(serve(_decoded(spec, image_bytes)))
    scores, indices = tf.math.top_k(probabilities, min(TOP, len(spec.labels)))
    return {"indices": indices, "labels": tf.gather(spec.labels, indices), "scores": scores}


def _add_text_endpoints(
    archive: keras.export.ExportArchive, spec: ModelSpec, serve: Any, image_spec: tf.TensorSpec
) -> None:
    table, text = word_table(spec.vocabulary), tf.TensorSpec((None, None), tf.string, "questions")
    archive.track(table)

    def ask(image: Any, questions: Any) -> dict[str, Any]:
        probabilities = serve({"image": image, "questions": tokenize(questions, table)})
        return {
            "probabilities": probabilities,
            "answers": tf.gather(spec.labels, tf.argmax(probabilities, -1)),
        }

    archive.add_endpoint("serving_default", ask, [image_spec, text])
    archive.add_endpoint(
        "ask_bytes",
        lambda image_bytes, questions: ask(_decoded(spec, image_bytes), questions),
        [IMAGE_BYTES, text],
    )


def load(path: Path) -> Served:
    """Token ids are spelled out, so that the check covers the way from text."""
    loaded, vocabulary = (
        tf.saved_model.load(str(path)),
        read_json(path / "assets.extra" / "spec.json")["vocabulary"],
    )

    def serve(inputs: dict[str, np.ndarray]) -> np.ndarray:
        if vocabulary:
            words = tf.gather(vocabulary, inputs["questions"])
            inputs = inputs | {"questions": tf.strings.reduce_join(words, axis=-1, separator=" ")}
        outputs = loaded.signatures["serving_default"](**inputs)
        return next(each for each in outputs.values() if each.dtype == tf.float32).numpy()

    return serve
