"""The values that a search may try."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras_tuner

from keras_densenet.errors import InputError, check_integer, check_number


@dataclass(frozen=True)
class SearchSpace:
    """The candidates for each hyperparameter. Dilation base 1 is the undilated control.

    >>> tuning.SearchSpace(growth_rate=[8, 16], dropout=[0.0]).size()
    6
    """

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
                check_number(name, value, 0, 1) if name == "dropout" else check_integer(name, value)
            kind = float if name == "dropout" else int
            object.__setattr__(self, name, tuple(sorted(set(map(kind, values)))))

    def candidates(self) -> dict[str, Any]:
        return asdict(self)

    def size(self) -> int:
        return math.prod(map(len, self.candidates().values()))

    def declare(self, hp: keras_tuner.HyperParameters, settings: Any) -> None:
        """Add the space to `hp`. Each default is the candidate nearest to the value in `settings`."""
        for name, values in self.candidates().items():
            own = getattr(settings, name)
            hp.Choice(name, list(values), default=min(values, key=lambda value: abs(value - own)))
