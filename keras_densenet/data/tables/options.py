"""The options for reading a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras_densenet.errors import check_choice
from keras_densenet.utils.types import PathLike

NO_COLUMN = "none"


@dataclass(frozen=True)
class Columns:
    """How to read a table, where its content leaves that open. Without headings, a column is "column 2".

    Args:
        labels: the heading of the column of labels, or those of several columns of 0 and 1.
        separator: what stands between an image's labels; by default, | or ;.
        image_folder: where the images are; by default, in or below the table's folder.
        path: the heading of the column of paths or ids.
        split: the heading of the column of splits, or "none".
        group: the heading of a column whose images the validation split keeps together, or "none".
        uncertain: what a label of -1 counts as: "0", "1", or "ignore" to leave it out of the loss and scores.
        multi_label: images may have several labels or none, even if hardly any do.
        question, answer: in a table of questions, the headings of those columns.
        type: in a table of questions, the heading of the column of their types, or "none".
    """

    labels: Sequence[str] = ()
    separator: str | None = None
    image_folder: PathLike | None = None
    path: str | None = None
    split: str | None = None
    group: str | None = None
    uncertain: str | None = None
    multi_label: bool = False
    question: str | None = None
    answer: str | None = None
    type: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "labels", (self.labels,) if isinstance(self.labels, str) else tuple(self.labels)
        )
        if self.uncertain is not None:
            object.__setattr__(self, "uncertain", str(self.uncertain))
            check_choice("uncertain", self.uncertain, ("ignore", "0", "1"))
