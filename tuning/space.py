"""The values that a search may try."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import prod
from typing import Any

from keras_densenet.errors import InputError
from sort_of_clevr import Recipe


@dataclass(frozen=True)
class SearchSpace:
    """The candidates for each hyperparameter. Dilation base 1 is the undilated control."""

    growth_rate: Sequence[int] = (16, 24, 32)
    dilation_base: Sequence[int] = (1, 2, 3)
    dropout: Sequence[float] = (0.0, 0.05, 0.2)

    def __post_init__(self) -> None:
        for name, values in self.candidates().items():
            if not isinstance(values, Sequence) or not values:
                raise InputError(
                    f"The candidates for {name} must be a list of at least one number, not {values!r}."
                )
            for value in values:
                replace(Recipe(), **{name: value})  # A recipe checks its fields.
            kind = float if name == "dropout" else int
            object.__setattr__(self, name, tuple(sorted(set(map(kind, values)))))

    def candidates(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in HYPERPARAMETERS}

    def size(self) -> int:
        return prod(map(len, self.candidates().values()))


HYPERPARAMETERS = tuple(field.name for field in fields(SearchSpace))
