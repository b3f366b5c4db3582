"""Walking and replaying a functional model's graph, with nested models inlined."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from keras_densenet.layers import Activate, DenseLayer, FusedDenseLayer
from keras_densenet.utils.keras_internals import run_graph

DENSE_LAYERS = (DenseLayer, FusedDenseLayer)


def has_graph(operation: keras.Operation) -> bool:
    return isinstance(operation, keras.Model) and bool(getattr(operation, "inputs", None))


def as_functional(model: keras.Model) -> keras.Model:
    """The bare graph. Keras's graph tools take no `Sequential`, and fail on a loss that it cannot save."""
    if isinstance(model, keras.Sequential):
        return keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    return keras.Model(model.input, model.output, name=model.name) if model.compiled else model


def operations_of(model: keras.Model) -> Iterator[keras.Operation]:
    """Layers and bare operations, from input to output."""
    for operation in getattr(model, "operations", model.layers):
        yield from operations_of(operation) if has_graph(operation) else [operation]


def replay(model: keras.Model, inputs: Any, visit: Callable[..., Any]) -> Any:
    """Run a model for inference, with `visit(operation, *args, **kwargs)` in place of each call."""

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if has_graph(operation):
            return replay(operation, args or kwargs["inputs"], visit)
        return visit(operation, *args, **kwargs | ({"training": False} if "training" in kwargs else {}))

    graph = as_functional(model) if isinstance(model, keras.Sequential) else model
    return run_graph(graph, keras.tree.flatten(inputs), call)


def last_feature_layer(operations: Sequence[keras.Operation]) -> keras.Operation:
    """The layer whose output is the trunk's last feature map. The baselines have only a stem."""
    last = max(index for index, each in enumerate(operations) if isinstance(each, (Activate, *DENSE_LAYERS)))
    ends = [each for each in operations[last : last + 3] if each.name in ("features", "relu")]
    return ends[0] if ends else operations[last]
