"""Sort-of-CLEVR: the scenes, their questions, and training runs on them."""

from sort_of_clevr.accuracy import evaluate, metrics
from sort_of_clevr.answers import ANSWERS, answer
from sort_of_clevr.archive import generate
from sort_of_clevr.asking import ask
from sort_of_clevr.data import dataset
from sort_of_clevr.phrases import parse
from sort_of_clevr.presets import recipe
from sort_of_clevr.protocols import protocol
from sort_of_clevr.questions import all_questions
from sort_of_clevr.recipes import Recipe
from sort_of_clevr.rendering import render
from sort_of_clevr.reproduction import reproduce
from sort_of_clevr.runs import train
from sort_of_clevr.scenes import Scenes
from sort_of_clevr.shipped import pretrained_model
from sort_of_clevr.stored import read_dataset

__all__ = [
    "ANSWERS",
    "Recipe",
    "Scenes",
    "all_questions",
    "answer",
    "ask",
    "dataset",
    "evaluate",
    "generate",
    "metrics",
    "parse",
    "pretrained_model",
    "protocol",
    "read_dataset",
    "recipe",
    "render",
    "reproduce",
    "train",
]
