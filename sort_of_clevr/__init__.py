"""Sort-of-CLEVR: the scenes, their questions, and training runs on them."""

from sort_of_clevr.answers import ANSWERS, answer
from sort_of_clevr.inference import ask, pretrained_model
from sort_of_clevr.language import parse
from sort_of_clevr.paper.protocols import protocol
from sort_of_clevr.paper.runner import reproduce
from sort_of_clevr.pipeline import dataset
from sort_of_clevr.presets import Recipe, recipe
from sort_of_clevr.questions import all_questions
from sort_of_clevr.scenes import Scenes, render
from sort_of_clevr.scoring import evaluate, metrics
from sort_of_clevr.storage.reading import read_dataset
from sort_of_clevr.storage.writing import generate
from sort_of_clevr.task import SortOfClevrTask, train

__all__ = [
    "ANSWERS",
    "Recipe",
    "Scenes",
    "SortOfClevrTask",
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
