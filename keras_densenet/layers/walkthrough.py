"""The layers of `DenseNet(walkthrough=True)`, which has no final normalisation.

Its head reads the last block's feature maps as they were before standardisation, so each layer here
returns those as a second output. The classes keep their parents' names, because Keras keys saved
weights by class name.
"""

import keras

from keras_densenet.kernels import select_kernels
from keras_densenet.layers import dense
from keras_densenet.layers.normalization import update_statistics
from keras_densenet.utils.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_densenet", "WalkthroughDenseLayer")
class DenseLayer(dense.DenseLayer):
    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernels = select_kernels(x, self, training)
        new, statistics, x = kernels.run(x, self.steps(training)[:-1], training, last=False)
        update_statistics([composite.standardize for composite in self.composites()[:-1]], statistics)
        return kernels.append(x, self.standardize.call(new, training), self.room), new

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return super().compute_output_shape(input_shape), (*input_shape[:-1], self.filters)


@keras.saving.register_keras_serializable("keras_densenet", "WalkthroughTransition")
class Transition(dense.Transition):
    def call(self, x: Tensor, training: bool = False) -> Tensor:
        raw = self.compress(x, training)
        return self.standardize.call(raw, training), raw

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (super().compute_output_shape(input_shape),) * 2
