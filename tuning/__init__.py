"""Hyperparameter search with keras-tuner, for any task."""

from tuning.default_task import OBJECTIVE, DilatedDenseNetHyperModel
from tuning.hypermodel import TaskHyperModel
from tuning.runner import search
from tuning.settings import Search
from tuning.space import Range, SearchSpace
from tuning.workers import join

__all__ = [
    "OBJECTIVE",
    "DilatedDenseNetHyperModel",
    "Range",
    "Search",
    "SearchSpace",
    "TaskHyperModel",
    "join",
    "search",
]
