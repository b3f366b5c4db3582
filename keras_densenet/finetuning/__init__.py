"""Training a classifier on a user's own image files."""

from keras_densenet.finetuning.runs import finetune
from keras_densenet.finetuning.scoring import evaluate
from keras_densenet.finetuning.settings import Finetuning
from keras_densenet.finetuning.tables import Columns

__all__ = ["Columns", "Finetuning", "evaluate", "finetune"]
