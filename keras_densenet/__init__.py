"""DenseNets for Keras 3, the same on TensorFlow, JAX and torch."""

from keras_densenet import applications, layers, training
from keras_densenet.classifier.embedding import embed
from keras_densenet.classifier.evaluation import evaluate
from keras_densenet.classifier.gradcam import grad_cam
from keras_densenet.classifier.prediction import classify
from keras_densenet.classifier.settings import Finetuning
from keras_densenet.classifier.task import finetune
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import DenseNetError, DivergedError, ExportError, InputError, WriteError
from keras_densenet.kernels import reference_kernels
from keras_densenet.models.baselines import CnnMlpVQA, RelationNetworkVQA
from keras_densenet.models.conversion import from_keras_applications
from keras_densenet.models.densenet import (
    DenseNet,
    DenseNet121,
    DenseNet161,
    DenseNet169,
    DenseNet201,
    DenseNet264,
)
from keras_densenet.models.freezing import freeze, unfreeze
from keras_densenet.models.vqa import DilatedDenseNetVQA
from keras_densenet.questions.asking import ask
from keras_densenet.questions.evaluation import evaluate_questions
from keras_densenet.questions.settings import QuestionTraining
from keras_densenet.questions.task import train_on_questions
from keras_densenet.serving.exporter import export
from keras_densenet.serving.int8.report import Int8Report
from keras_densenet.training.devices import all_devices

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
    "Int8Report",
    "QuestionTraining",
    "RelationNetworkVQA",
    "WriteError",
    "all_devices",
    "applications",
    "ask",
    "classify",
    "embed",
    "evaluate",
    "evaluate_questions",
    "export",
    "finetune",
    "freeze",
    "from_keras_applications",
    "grad_cam",
    "layers",
    "reference_kernels",
    "train_on_questions",
    "training",
    "unfreeze",
]
