"""Questions about images, with their answers, and the split that each image is in."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_densenet.data.dataset import Dataset
from keras_densenet.data.names import label_key

# Each field is an index into a list of `Questions`.
ROW = np.dtype([(name, "int32") for name in ("image", "text", "answer", "type")])


@dataclass(frozen=True)
class Questions:
    """`rows` has one `ROW` a question, in order of image. The examples of `images` have no labels."""

    images: Dataset
    rows: np.ndarray
    paths: list[Path]
    texts: list[str]
    answers: list[str]
    types: list[str]

    def split(self, name: str) -> np.ndarray:
        """The rows about a split's images."""
        members = {example.path for example in self.images.splits.get(name, ())}
        return self.rows[np.array([path in members for path in self.paths])[self.rows["image"]]]


class Numbering[Value: Hashable](dict[Value, int]):
    """Gives each new value the next index."""

    def __missing__(self, value: Value) -> int:
        return self.setdefault(value, len(self))

    def indices(self, values: Iterable[Value]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, values), "int32")


def answer_key(answer: str) -> str:
    """Equal for answers that differ only in letter case or spacing, or as 2 and 2.0 do."""
    return label_key(answer).casefold()


def merged_spellings(answers: Sequence[str], used: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct answers in order, each in its commonest spelling, and the index of each one given."""
    counts, spelling = Counter(dict(zip(answers, np.bincount(used).tolist(), strict=True))), dict[str, str]()
    for answer, _ in counts.most_common():
        spelling.setdefault(answer_key(answer), label_key(answer) if _is_number(answer) else answer)
    places = {key: place for place, key in enumerate(sorted(spelling))}
    return [spelling[key] for key in places], np.array([places[answer_key(each)] for each in answers])


def _is_number(answer: str) -> bool:
    """A spreadsheet or pandas may write 2 as 2.0. The zeros of 007 are meant."""
    return answer.endswith(".0")
