"""The values that a search may try."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import keras_tuner
import numpy as np

from keras_densenet.errors import InputError


@dataclass(frozen=True)
class Range:
    """Any number from `low` to `high`. Over a factor of ten or more, it is sampled logarithmically."""

    low: float
    high: float

    @property
    def is_logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high


@dataclass(frozen=True)
class SearchSpace:
    """The candidates for each setting: a list, or a `Range`. None leaves a setting out of the search.

    >>> tuning.SearchSpace(growth_rate=[8, 16], dropout=None, others={"batch_size": [8, 16]}).size()
    12

    Args:
        dilation_base: 1 is the undilated control.
        others: candidates for any other settings of the task.
    """

    growth_rate: Sequence[int] | Range | None = (16, 24, 32)
    dilation_base: Sequence[int] | Range | None = (1, 2, 3)
    dropout: Sequence[float] | Range | None = (0.0, 0.05, 0.2)
    others: Mapping[str, Sequence[Any] | Range] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, values in self._given().items():
            if not (
                values.low < values.high
                if isinstance(values, Range)
                else isinstance(values, list | tuple | range) and values
            ):
                raise InputError(
                    f"The candidates for {name} must be a list, or a range from low to high, not {values!r}."
                )

    @classmethod
    def of(cls, candidates: Mapping[str, Any]) -> SearchSpace:
        """A space of exactly these settings. A range may be a dict, as JSON carries it."""
        values: dict[str, Any] = {
            name: Range(**each) if isinstance(each, dict) else each for name, each in candidates.items()
        }
        named = {name: values.pop(name, None) for name in ("growth_rate", "dilation_base", "dropout")}
        return cls(**named, others=values)

    def _given(self) -> dict[str, Any]:
        named = {
            "growth_rate": self.growth_rate,
            "dilation_base": self.dilation_base,
            "dropout": self.dropout,
        }
        return {name: values for name, values in (named | dict(self.others)).items() if values is not None}

    def candidates(self) -> dict[str, Any]:
        """For each searched setting, a `Range` or a tuple of distinct values, numbers in rising order."""
        return {name: _distinct(name, values) for name, values in self._given().items()}

    def as_json(self) -> dict[str, Any]:
        return {
            name: asdict(each) if isinstance(each, Range) else each
            for name, each in self.candidates().items()
        }

    def size(self) -> float:
        def count(values: Any) -> float:
            if not isinstance(values, Range):
                return len(values)
            return values.high - values.low + 1 if _all(int, astuple(values)) else math.inf

        return math.prod(map(count, self.candidates().values()))

    def declare(self, hp: keras_tuner.HyperParameters, settings: Any) -> None:
        """Add the space to `hp`. Each default is the candidate nearest to the value in `settings`."""
        for name, values in self.candidates().items():
            own = getattr(settings, name)
            if isinstance(values, Range):
                wide, whole = values.is_logarithmic, _all(int, astuple(values))
                middle = math.sqrt(values.low * values.high) if wide else (values.low + values.high) / 2
                default = min(max(own if isinstance(own, int | float) else middle, values.low), values.high)
                kind = hp.Int if whole else hp.Float
                kind(
                    name,
                    values.low,
                    values.high,
                    sampling="log" if wide else "linear",
                    default=(round if whole else float)(default),
                )
            elif _all(int | float, values):
                hp.Choice(
                    name,
                    list(values),
                    default=values[-1] if own is None else min(values, key=lambda value: abs(value - own)),
                )
            else:  # keras-tuner takes only numbers and text.
                hp.Choice(
                    name,
                    list(map(json.dumps, values)),
                    default=json.dumps(own if own in values else values[0]),
                )


def decoded(value: Any) -> Any:
    """A setting's value, from a hyperparameter's."""
    return json.loads(value) if isinstance(value, str) else value


def _all(kind: Any, values: Iterable[Any]) -> bool:
    return all(isinstance(value, kind) and not isinstance(value, bool) for value in values)


def _distinct(name: str, values: Any) -> Any:
    if isinstance(values, Range):
        return values
    values = [
        tuple(value) if isinstance(value, list) else value.item() if isinstance(value, np.generic) else value
        for value in values
    ]
    if not _all(int | float, values):
        return tuple(dict.fromkeys(values))
    return tuple(sorted(set(values if _all(int, values) and name != "dropout" else map(float, values))))


# Pretrained weights fix the architecture, so this replaces the defaults above.
PRETRAINED_SPACE = SearchSpace.of({"learning_rate": Range(1e-4, 2.5e-3), "dropout": (0.0, 0.2, 0.5)})
