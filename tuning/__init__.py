"""Searching the dilated DenseNet's growth rate, dilation base and dropout with keras-tuner."""

from tuning.hypermodel import OBJECTIVE, DilatedDenseNetHyperModel
from tuning.report import ranked, read_best, read_results
from tuning.searching import search
from tuning.settings import Search
from tuning.space import SearchSpace
from tuning.worker import join

__all__ = [
    "OBJECTIVE",
    "DilatedDenseNetHyperModel",
    "Search",
    "SearchSpace",
    "join",
    "ranked",
    "read_best",
    "read_results",
    "search",
]
