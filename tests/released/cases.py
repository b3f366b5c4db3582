"""What the fixtures were made with. It uses only names of release 0.1.0, which must keep working."""

from dataclasses import replace

import keras
import numpy as np

import keras_densenet as kd
import sort_of_clevr as soc
import tuning

IMAGE = {"input_shape": (32, 32, 3)}
VQA = {"image_shape": (16, 16, 3), "question_size": 7, "answers": 4, "hidden_units": 8}
DILATED = VQA | {"growth_rate": 2, "blocks": (2, 1), "subjects": 3, "stem_filters": (4, 4)}
MODELS = {
    "classifier": lambda: kd.DenseNet((2, 1), 2, 0.5, 2, 0.1, classes=3, labels=["a", "b", "c"], **IMAGE),
    "unscaled": lambda: kd.DenseNet(
        (2,), 2, bottleneck=False, stem="small", include_preprocessing=False, classes=3, l2=0.1, **IMAGE
    ),
    "walkthrough": lambda: kd.DenseNet((1, 2), 2, walkthrough=True, classes=3, **IMAGE),
    "pyramid": lambda: kd.DenseNet((1, 1), 2, include_top=False, pyramid=True, output_stride=4, **IMAGE),
    "head": lambda: kd.DilatedDenseNetVQA(**DILATED),
    "subject": lambda: kd.DilatedDenseNetVQA(**DILATED, stem="strided", conditioning="subject"),
    "question": lambda: kd.DilatedDenseNetVQA(**DILATED, conditioning="question", question_units=4),
    "cnn-mlp": lambda: kd.CnnMlpVQA(**VQA),
    "cnn-rn": lambda: kd.RelationNetworkVQA(**VQA | {"image_shape": (32, 16, 3)}, relation_units=4),
}
NETWORK = {"growth_rate": 2, "blocks": (1,), "stem_filters": (4, 4, 4), "question_units": 4, "batch_size": 4}
RECIPE = NETWORK | {"epochs": 3, "train_scenes": 8, "validation_scenes": 4, "test_scenes": 4}
FINETUNING = {"weights": "tiny.safetensors", "image_size": 32, "batch_size": 4, "epochs": 3, "verbose": 0}
RUNS = {
    "train": lambda out, callbacks: soc.train(soc.recipe(**RECIPE), out, callbacks, verbose=0),
    "train-data": lambda out, callbacks: soc.train(
        soc.recipe(**NETWORK, epochs=3, data="scenes.npz"), out, callbacks, verbose=0
    ),
    "finetune": lambda out, callbacks: kd.finetune("photos", out, callbacks=callbacks, **FINETUNING),
    "reproduce": lambda out, callbacks: soc.reproduce(
        replace(soc.protocol(seeds=1, **RECIPE), models=("densenet",)), out, callbacks=lambda run: callbacks
    ),
}


def search():
    space = tuning.SearchSpace(growth_rate=[2], dilation_base=[2], dropout=[0.0])
    return tuning.Search(
        recipe=soc.recipe(**RECIPE | {"epochs": 4}), space=space, tuner="hyperband", max_trials=3
    )


def predict(model):
    """All of a model's outputs for fixed inputs, as one vector."""
    random = np.random.default_rng(0)

    def example(tensor):
        values = random.random((2, *(side or 3 for side in tensor.shape[1:])), "float32")
        return 255 * values if tensor.ndim == 4 else values

    outputs = model.predict_on_batch(keras.tree.map_structure(example, model.input))
    return np.concatenate([output.ravel() for output in keras.tree.flatten(outputs)])
