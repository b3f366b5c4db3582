"""The custom layers. Their registered names, configurations and weight order are stored data."""

from keras_densenet.layers.convolution import Conv2D
from keras_densenet.layers.dense import DenseLayer, Transition
from keras_densenet.layers.fused import FusedDenseLayer
from keras_densenet.layers.inputs import AppendCoordinates, CheckedRescaling, ImagenetScaling
from keras_densenet.layers.normalization import Activate, NormalizeActivate, Standardize
from keras_densenet.layers.output import LabelledDense
from keras_densenet.layers.question import (
    FeaturesPerQuestion,
    MixSubjects,
    QuestionFiLM,
    SubjectFiLM,
    SubjectPairs,
    SumPairs,
    TotalOverPairs,
    WordEmbedding,
)

__all__ = [
    "Activate",
    "AppendCoordinates",
    "CheckedRescaling",
    "Conv2D",
    "DenseLayer",
    "FeaturesPerQuestion",
    "FusedDenseLayer",
    "ImagenetScaling",
    "LabelledDense",
    "MixSubjects",
    "NormalizeActivate",
    "QuestionFiLM",
    "Standardize",
    "SubjectFiLM",
    "SubjectPairs",
    "SumPairs",
    "TotalOverPairs",
    "Transition",
    "WordEmbedding",
]
