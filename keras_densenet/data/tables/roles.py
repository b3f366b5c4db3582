"""Which of a table's columns hold the splits, the groups and the labels. A heading is only a hint."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from keras_densenet.data.names import split_word, splits_of, words_of
from keras_densenet.data.tables.labels import flag_of, holds_flags
from keras_densenet.data.tables.options import NO_COLUMN
from keras_densenet.data.tables.parsing import Table

SPLIT_HEADING = r"(?:data)?(?:set)?(?:split|subset|partition|k?folds?)|is(?:train|val|test).*|trainset"
GROUP_WORDS = {
    "patient",
    "participant",
    "subject",
    "lesion",
    "person",
    "case",
    "study",
    "pid",
    "patientid",
    "subjectid",
    "lesionid",
}
ID_WORDS = {"id", "ids", "no", "nr", "number", "num", "code", "key", "uid", "name", "identifier"}
LABEL_WORDS = {
    "label",
    "labels",
    "class",
    "classes",
    "category",
    "tag",
    "tags",
    "target",
    "diagnosis",
    "dx",
    "finding",
    "findings",
}


def find_splits(
    table: Table, wanted: str | None, taken: Collection[str]
) -> tuple[str | None, list[str] | None]:
    """The heading that the splits come from, and each row's split."""
    if wanted == NO_COLUMN:
        return None, None
    if wanted:
        found = [table.column(wanted, "splits")]
    else:
        found = [
            heading
            for heading, cells in table.cells.items()
            if heading not in taken and _looks_like_splits(heading, cells)
        ]
    if len(found) > 1:
        raise ValueError(f"the columns {' and '.join(found)} both look like splits. Give --split-column")
    if not found:
        in_paths = _splits_in_paths(table)
        return table.path_column if in_paths else None, in_paths
    cells = table.cells[found[0]]
    names = splits_of(cells) or _splits_from_flags(found[0], cells)
    for line, cell in zip(table.lines, cells, strict=True):
        if cell not in names:
            raise ValueError(
                f"{found[0]} is {cell!r} in line {line}, which is none of train, val and test. "
                "Correct it, or give --split-column none"
            )
    return found[0], [names[cell] for cell in cells]


def _looks_like_splits(heading: str, cells: list[str]) -> bool:
    if re.fullmatch(SPLIT_HEADING, "".join(words_of(heading))):
        return True
    names = splits_of(cells)
    # "train" may be one class among others, but hardly together with "test".
    return (
        sum(cell in names for cell in cells) > len(cells) / 2
        if len(set(names.values())) > 1
        else set(cells) == set(names)
    )


def _splits_from_flags(heading: str, cells: list[str]) -> dict[str, str]:
    """For a column such as is_valid."""
    split = splits_of([name := "".join(words_of(heading)).removeprefix("is")]).get(name)
    other = "test" if split == "train" else "train"
    return {cell: split if flag_of(cell) else other for cell in cells if split and flag_of(cell) in (0, 1)}


def _splits_in_paths(table: Table) -> list[str] | None:
    """As in train/1.png and test/2.png."""
    absolute = {path: path.absolute() for path in set(table.files)}
    shared = len(Path(os.path.commonpath(absolute.values())).parts)
    folder_of = {path: next(filter(split_word, each.parts[shared:-1]), "") for path, each in absolute.items()}
    folders = [folder_of[path] for path in table.files]
    names = splits_of(folders)
    if len(set(names.values())) < 2:
        return None
    if "" in folders:
        raise ValueError(
            f"its images lie in folders for splits, and {table.files[folders.index('')]} in none. "
            "Give --split-column none"
        )
    return [names[folder] for folder in folders]


def find_groups(table: Table, wanted: str | None, taken: Collection[str]) -> list[str]:
    """The columns that name a patient, subject or lesion."""
    if wanted:
        return [] if wanted == NO_COLUMN else [table.column(wanted, "groups")]
    return [heading for heading in table.cells if heading not in taken and _names_a_group(heading)]


def _names_a_group(heading: str) -> bool:
    words = set(words_of(heading))
    return bool(words & GROUP_WORDS) and words <= GROUP_WORDS | ID_WORDS


def _is_an_id(heading: str, cells: list[str]) -> bool:
    """A heading such as "lesion" or "subject" may also name a label, so there the values decide."""
    words = set(words_of(heading))
    surely_a_group = _names_a_group(heading) and not words <= {"lesion", "subject", "case", "person", "study"}
    return surely_a_group or len(set(cells)) in (1, len(cells))


def find_labels(table: Table, wanted: Sequence[str], taken: Collection[str]) -> list[str]:
    if wanted:
        return [table.column(name, "labels") for name in wanted]
    others = [heading for heading in table.cells if heading not in taken]
    if not others:
        raise ValueError("it has no column of labels")
    named = [
        heading
        for heading in others
        if set(words_of(heading)[-1:]) & LABEL_WORDS and not set(words_of(heading)) & {"no"}
    ]
    varying = [heading for heading in others if not _is_an_id(heading, table.cells[heading])]
    flags = [heading for heading in others if holds_flags(table.cells[heading])]
    if len(others) == 1 and not _names_a_group(others[0]):
        return others
    if len(named) == 1 and not (len(flags) > 2 and named[0] in flags):
        return named
    if len(flags) > 1 and set(varying) <= set(flags):
        return flags
    if len(varying) == 1:
        return varying
    raise ValueError(f"give --label-column to say where the labels are. Its columns are {', '.join(others)}")
