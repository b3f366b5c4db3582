"""A CSV file of image paths and labels."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

from keras_densenet.data.dataset import SPLIT_NAMES, Dataset, Example, normalize_label
from keras_densenet.data.images import SUFFIXES
from keras_densenet.errors import InputError, first_line
from keras_densenet.utils.types import PathLike

Row: TypeAlias = dict[str, str]

MAX_TABLE_BYTES = 10**9
LABEL_HEADING = r"(?:.*[ _-])?(?:labels?|class|classes|category|tags?)"
FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


@dataclass(frozen=True)
class Columns:
    """How to read a table, where its content leaves that open.

    Args:
        labels: the heading of the column of labels, or those of several columns of 0 and 1.
        separator: what stands between an image's labels; by default, | or ;.
        image_folder: where relative paths start; by default, the table's folder.
    """

    labels: Sequence[str] = ()
    separator: str | None = None
    image_folder: PathLike | None = None


def read_table(source: Path, columns: Columns) -> Dataset:
    """An image may have several rows. A column "split" says which split each is in."""
    try:
        headings, rows = _rows(source)
        paths = _path_column(headings, rows)
        split_column = next((heading for heading in headings if heading.lower() == "split"), None)
        others = [heading for heading in headings if heading not in (paths, split_column)]
        label_columns = _label_columns(
            others, rows, [columns.labels] if isinstance(columns.labels, str) else columns.labels
        )
        folder = Path(columns.image_folder or source.parent)
        images: dict[Path, tuple[str, set[str]]] = {}
        for line, row in rows.items():
            if not row[paths]:
                raise ValueError(f"line {line} names no image")
            path = _image_path(folder, row[paths])
            split = SPLIT_NAMES.get(row[split_column].lower()) if split_column else "train"
            if split is None:
                raise ValueError(f"the split in line {line} is none of train, val and test")
            known_split, labels = images.setdefault(path, (split, set()))
            if known_split != split:
                raise ValueError(f"line {line} puts {row[paths]} in a second split")
            labels.update(_labels(row, label_columns, columns.separator, line))

        if not any(path.exists() for path in images):
            raise ValueError(f"none of its images exists, such as {next(iter(images))}. Give --image-folder")
        multi_label = any(len(labels) > 1 for _, labels in images.values())
        unlabelled = next((path for path, (_, labels) in images.items() if not labels), None)
        if unlabelled and not multi_label and len(label_columns) == 1:
            raise ValueError(f"{unlabelled} has no label")
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot use the table {source}: {first_line(error, 500)}.") from error
    splits: dict[str, list[Example]] = {}
    for path, (split, labels) in sorted(images.items()):
        splits.setdefault(split, []).append(Example(path, tuple(sorted(labels))))
    return Dataset(source, splits, multi_label or unlabelled is not None)


def _rows(source: Path) -> tuple[list[str], dict[int, Row]]:
    """The headings, and by line number each row that is not empty."""
    if source.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"it is larger than {MAX_TABLE_BYTES // 10**9} GB")
    try:
        text = source.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8"') from None
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    numbered = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    lines = {line: cells for line, cells in numbered if any(cells)}
    if len(lines) < 2:
        raise ValueError("it needs a line of headings and a line for each image")
    headings = lines.pop(min(lines))
    named = [heading for heading in headings if heading]
    if len(set(named)) != len(named) or len(named) < 2 or any(map(_is_image_name, named)):
        raise ValueError(
            f"its first line must hold different headings, such as path,label, and it has {named}"
        )
    for line, cells in lines.items():
        if any(cells[len(headings) :]):
            raise ValueError(f"line {line} has more cells than there are headings")
    blank = dict.fromkeys(named, "")
    return named, {line: blank | dict(zip(headings, cells, strict=False)) for line, cells in lines.items()}


def _image_path(folder: Path, cell: str) -> Path:
    """macOS writes an accent as a character of its own, so a table and a file's name may differ in that."""
    name = cell.replace("\\", "/")
    if name.isascii():
        return folder / name
    spellings = [folder / each for each in (name, normalize("NFC", name), normalize("NFD", name))]
    return next(filter(Path.exists, spellings), spellings[0])


def _is_image_name(cell: str) -> bool:
    return Path(cell).suffix.lower() in SUFFIXES


def _path_column(headings: list[str], rows: dict[int, Row]) -> str:
    """The first column with names of image files, or else the very first."""
    first = next(iter(rows.values()))
    return next((heading for heading in headings if _is_image_name(first[heading])), headings[0])


def _label_columns(headings: list[str], rows: dict[int, Row], wanted: Sequence[str]) -> Sequence[str]:
    if not headings:
        raise ValueError("it has no column of labels")
    if missing := [name for name in wanted if name not in headings]:
        raise ValueError(f"it has no column {missing[0]!r} of labels, but {', '.join(headings)}")
    if wanted or len(headings) == 1:
        return wanted or headings
    named = [heading for heading in headings if re.fullmatch(LABEL_HEADING, heading, re.IGNORECASE)]
    if len(named) == 1:
        return named
    if all(row[heading].lower() in FLAGS for row in rows.values() for heading in headings):
        return headings
    raise ValueError(
        f"give --label-column to say where the labels are. Its columns are {', '.join(headings)}"
    )


def _labels(row: Row, label_columns: Sequence[str], separator: str | None, line: int) -> list[str]:
    if len(label_columns) > 1:
        if odd := [heading for heading in label_columns if row[heading].lower() not in FLAGS]:
            raise ValueError(f"line {line} has {row[odd[0]]!r} for {odd[0]}, which is neither 0 nor 1")
        return [normalize_label(heading) for heading in label_columns if FLAGS[row[heading].lower()]]
    cell = row[label_columns[0]]
    if separator is None and "," in cell:
        raise ValueError(
            f"{cell!r} in line {line} may be one label or several. "
            "Give --label-separator ',' for several, or '|' for one"
        )
    parts = cell.split(separator) if separator else re.split("[|;]", cell)
    return [normalize_label(part) for part in parts if part.strip()]
