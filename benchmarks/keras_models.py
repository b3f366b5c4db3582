"""Our models, and the same networks from keras.applications or in stock layers."""

from typing import Any

import keras
from keras import layers

import keras_densenet as kd
from benchmarks.measure import Case

CLASSES = 1000


def build(case: Case) -> keras.Model:
    ours, shape = case.library == "ours", (case.size, case.size, 3)
    if case.model == "quick":
        import sort_of_clevr as soc

        return soc.SortOfClevrTask(soc.recipe(dilation_base=case.dilation_base)).build_model()
    if case.model == "paper":
        return kd.DilatedDenseNetVQA(dilation_base=case.dilation_base) if ours else stock_paper_model(case)
    if case.model.isdecimal():
        family = {"ours": kd, "drop-in": kd.applications}.get(case.library, keras.applications)
        options = {"dropout": case.dropout} if ours else {}
        model = getattr(family, f"DenseNet{case.model}")(weights=None, input_shape=shape, **options)
        if case.dropout and not ours:
            model = with_dropout(model, case.dropout)
    else:
        blocks = (16, 16, 16) if case.model == "bc100" else (int(case.model.removeprefix("block")),)
        if ours:
            model = kd.DenseNet(blocks, 12, stem="small", input_shape=shape)
        else:
            image = keras.Input(shape)
            features = stock_trunk(image, blocks, growth_rate=12, compression=0.5, bottleneck=True)
            model = keras.Model(image, layers.Dense(CLASSES, activation="softmax")(features))
    for layer in model.layers[:-1]:
        layer.trainable = not case.frozen
    return model


def with_dropout(model: keras.Model, rate: float) -> keras.Model:
    """keras.applications has no dropout option, so it is added after every convolution but the first."""

    def call(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        x = layer(*args, **kwargs)
        return layers.Dropout(rate)(x) if isinstance(layer, layers.Conv2D) and layer.strides == (1, 1) else x

    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call)


def stock_trunk(
    x: Any,
    blocks: tuple[int, ...],
    growth_rate: int,
    compression: float,
    bottleneck: bool,
    base: int = 1,
    dropout: float = 0,
) -> Any:
    def activate(x: Any) -> Any:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x))

    def composite(x: Any, filters: int, size: int, rate: int = 1) -> Any:
        x = layers.Conv2D(filters, size, padding="same", dilation_rate=rate, use_bias=False)(activate(x))
        return layers.Dropout(dropout)(x) if dropout else x

    x = layers.Conv2D(2 * growth_rate, 3, padding="same", use_bias=False)(x)
    for stage, depth in enumerate(blocks, start=1):
        for index in range(depth):
            new = composite(x, 4 * growth_rate, 1) if bottleneck else x
            x = layers.Concatenate()([x, composite(new, growth_rate, 3, base**index)])
        if stage < len(blocks):
            x = layers.AveragePooling2D(2)(composite(x, int(compression * x.shape[-1]), 1))
    return layers.GlobalAveragePooling2D()(activate(x))


def stock_paper_model(case: Case) -> keras.Model:
    """The trunk runs once an image here too."""
    image, questions = keras.Input((75, 75, 3), name="image"), keras.Input((None, 11), name="questions")
    features = stock_trunk(layers.Rescaling(1 / 255)(image), (4, 4, 4), 32, 1, False, case.dilation_base, 0.2)
    hidden = layers.Reshape((1, 256))(layers.Dense(256)(features)) + layers.Dense(256, use_bias=False)(
        questions
    )
    answers = layers.Dense(10, activation="softmax")(layers.ReLU()(hidden))
    return keras.Model({"image": image, "questions": questions}, answers)
