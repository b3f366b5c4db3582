"""DenseNets for Keras 3, the same on TensorFlow, JAX and torch."""

from keras_densenet.backends import all_devices
from keras_densenet.baselines import CnnMlpVQA, RelationNetworkVQA
from keras_densenet.classification import classify
from keras_densenet.converting import from_keras_applications
from keras_densenet.densenet import DenseNet, DenseNet121, DenseNet161, DenseNet169, DenseNet201, DenseNet264
from keras_densenet.errors import DenseNetError, DivergedError, ExportError, InputError, WriteError
from keras_densenet.explaining import grad_cam
from keras_densenet.exporting import export
from keras_densenet.finetuning import Columns, Finetuning, evaluate, finetune
from keras_densenet.vqa import DilatedDenseNetVQA

__version__ = "0.1.0"

__all__ = [
    "CnnMlpVQA",
    "Columns",
    "DenseNet",
    "DenseNet121",
    "DenseNet161",
    "DenseNet169",
    "DenseNet201",
    "DenseNet264",
    "DenseNetError",
    "DilatedDenseNetVQA",
    "DivergedError",
    "ExportError",
    "Finetuning",
    "InputError",
    "RelationNetworkVQA",
    "WriteError",
    "all_devices",
    "classify",
    "evaluate",
    "export",
    "finetune",
    "from_keras_applications",
    "grad_cam",
]
