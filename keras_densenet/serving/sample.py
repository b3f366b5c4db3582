"""The inputs on which an export is checked, and their way to another process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

type Served = Callable[[dict[str, np.ndarray]], np.ndarray]


class Sample(NamedTuple):
    inputs: dict[str, np.ndarray]
    expected: np.ndarray

    def batch(self) -> dict[str, np.ndarray]:
        """The inputs as an export takes them. Images may be held as bytes."""
        return self.inputs | {"image": self.inputs["image"].astype("float32")}


def save_samples(folder: Path, samples: Sequence[Sample]) -> None:
    folder.mkdir()
    for index, (inputs, expected) in enumerate(samples):
        np.savez(folder / f"{index:06}.npz", allow_pickle=False, expected=expected, **inputs)


def load_samples(folder: Path) -> list[Sample]:
    files = (dict(np.load(file)) for file in sorted(folder.glob("*.npz")))
    return [Sample(expected=arrays.pop("expected"), inputs=arrays) for arrays in files]
