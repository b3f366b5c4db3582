"""Sort-of-CLEVR: the scenes, their questions, and training runs on them."""

from sort_of_clevr.accuracy import evaluate, metrics
from sort_of_clevr.archive import generate
from sort_of_clevr.asking import ask
from sort_of_clevr.data import dataset
from sort_of_clevr.phrases import parse
from sort_of_clevr.questions import ANSWERS, all_questions, answer
from sort_of_clevr.recipes import Recipe, recipe
from sort_of_clevr.rendering import render
from sort_of_clevr.runs import train
from sort_of_clevr.scenes import Scenes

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
    "recipe",
    "render",
    "train",
]
