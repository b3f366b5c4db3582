"""A DenseNet as the paper draws it, in stock layers, holding the weights of one of ours."""

import keras
from keras import layers

from keras_densenet.layers import DenseLayer, Transition


def plain_copy(model):
    """The copy, and the pairs of (our weight, its weight). `model` has the small stem and no scaling."""
    pairs = []

    def norm(x, ours):
        layer = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        x = layer(x)
        pairs.extend([(ours.scale, layer.gamma), (ours.shift, layer.beta)])
        return layers.ReLU()(x)

    def conv(x, ours, rate=1):
        size, _, _, filters = ours.kernel.shape
        layer = layers.Conv2D(filters, size, padding="same", dilation_rate=rate, use_bias=False)
        x = layer(x)
        pairs.append((ours.kernel, layer.kernel))
        return x

    image = keras.Input(model.input.shape[1:])
    x = conv(image, model.get_layer("stem_conv"))
    for ours in model.layers:
        if isinstance(ours, DenseLayer):
            new = conv(norm(x, ours.bottleneck), ours.bottleneck) if ours.bottleneck_filters else x
            x = layers.Concatenate()([x, conv(norm(new, ours), ours, ours.dilation_rate)])
        elif isinstance(ours, Transition):
            x = layers.AveragePooling2D(2)(conv(norm(x, ours), ours))
    x = layers.GlobalAveragePooling2D()(norm(x, model.get_layer("features")))
    ours = model.get_layer("classifier")
    top = layers.Dense(ours.units)
    plain = keras.Model(image, top(x))
    pairs.extend([(ours.kernel, top.kernel), (ours.bias, top.bias)])
    for source, target in pairs:
        target.assign(keras.ops.convert_to_numpy(source))
    return plain, pairs
