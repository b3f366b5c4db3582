"""From a table's text to its headings, its rows and each row's image file."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_densenet.data.folders import MASK_NAMES
from keras_densenet.data.images import SUFFIXES
from keras_densenet.data.names import normalize_label, words_of
from keras_densenet.data.tables.finder import FileFinder
from keras_densenet.data.tables.options import Columns

MAX_TABLE_BYTES = 10**9
DELIMITERS = ",;\t|"
SAMPLE_LINES = 200


@dataclass
class Table:
    """`cells` has a list for each heading, `lines` each row's line number, and `files` its image."""

    cells: dict[str, list[str]]
    lines: list[int]
    path_column: str
    files: list[Path]

    def column(self, wanted: str, purpose: str) -> str:
        return heading_for(wanted, list(self.cells), purpose)


def heading_for(wanted: str, headings: Sequence[str], purpose: str) -> str:
    found = [each for each in headings if each.casefold() == wanted.casefold()]
    if not found:
        raise ValueError(f"it has no column {wanted!r} of {purpose}, but {', '.join(headings)}")
    return wanted if wanted in found else found[0]


def parse_table(source: Path, columns: Columns) -> Table:
    rows, finder = _rows(source), FileFinder(Path(columns.image_folder or source.parent))
    sample = dict(itertools.islice(rows.items(), SAMPLE_LINES))
    holding = _columns_with_files(list(sample.values()), finder)
    first = next(
        line for line, cells in sample.items() if any(finder.by_name(each) for each in _at(cells, holding))
    )
    heading_line = _heading_line(sample, first, holding)
    start = (
        heading_line + 1
        if heading_line
        else min(line for line in sample if len(sample[line]) >= len(sample[first]) or line == first)
    )
    body = {line: cells for line, cells in rows.items() if line >= start}

    named = rows[heading_line] if heading_line else []
    width = len(named) or Counter(map(len, body.values())).most_common(1)[0][0]
    headings = [
        normalize_label(each) or f"column {index + 1}"
        for index, each in enumerate([*named, *[""] * width][:width])
    ]
    if repeated := [heading for heading, count in Counter(headings).items() if count > 1]:
        raise ValueError(f"it has two columns called {repeated[0]!r}")
    for line, cells in body.items():
        if len(cells) > width:
            raise ValueError(f"line {line} has more cells than the table has columns")
    cells_by_heading = {
        heading: [cells[index] if index < len(cells) else "" for cells in body.values()]
        for index, heading in enumerate(headings)
    }
    path_column = _path_column(
        cells_by_heading, [headings[index] for index in holding if index < width], columns, finder
    )
    files = []
    for (line, cells), cell in zip(body.items(), cells_by_heading[path_column], strict=True):
        if not cell:
            raise ValueError(f"line {line} names no image")
        files.append(Path(os.path.normpath(finder.locate(cell, [*cells, source.stem]))))
    return Table(cells_by_heading, list(body), path_column, files)


def _rows(source: Path) -> dict[int, list[str]]:
    """By line number, each row that is not empty, without the empty cells at its end."""
    if source.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"it is larger than {MAX_TABLE_BYTES // 10**9} GB")
    try:
        text = source.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8"') from None
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.I):
        text = text[declared.end() :]
    reader = csv.reader(
        io.StringIO(text),
        delimiter=declared[1] if declared else _delimiter(text),
        skipinitialspace=True,
        strict=True,
    )
    rows = {}
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            rows[reader.line_num] = stripped[: max(index for index, cell in enumerate(stripped) if cell) + 1]
    if not rows:
        raise ValueError("it is empty")
    return rows


def _delimiter(text: str) -> str:
    """The one that gives most lines the same number of cells. A space counts only if no other does."""
    lines = list(itertools.islice(filter(str.strip, io.StringIO(text)), SAMPLE_LINES))

    def regular_lines(delimiter: str) -> int:
        counts = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter))
        return max((count for width, count in counts.items() if width > 1), default=0)

    best = max(DELIMITERS, key=regular_lines)
    # A line that ends with an image's suffix is a path alone, whatever spaces it has.
    only_paths = bool(lines) and Path(lines[-1].strip()).suffix.lower() in SUFFIXES
    spaced = sum(" " in line.strip() for line in lines)
    return " " if not only_paths and regular_lines(best) < spaced / 2 else best


def _at(cells: list[str], places: Iterable[int]) -> list[str]:
    return [cells[place] for place in places if place < len(cells) and cells[place]]


def _columns_with_files(sample: list[list[str]], finder: FileFinder) -> list[int]:
    """Whole paths come first, since a label such as 1 may also be the id of an image."""
    values = [
        {cell for cells in sample for cell in _at(cells, [place])} for place in range(max(map(len, sample)))
    ]
    with_suffix = [{cell for cell in column if Path(cell).suffix.lower() in SUFFIXES} for column in values]
    for find, candidates in (
        (finder.by_path, values),
        (finder.by_name, with_suffix),
        (finder.by_name, values),
    ):
        counts = [sum(bool(find(cell)) for cell in column) for column in candidates]
        if max(counts):
            return [place for place, count in enumerate(counts) if count > max(counts) / 2]
    example = min(set().union(*with_suffix), default=sample[-1][0])
    raise ValueError(f"none of its images exists, such as {finder.folder / example}. Give --image-folder")


def _heading_line(sample: dict[int, list[str]], first: int, holding: list[int]) -> int | None:
    """The last line above the first file that is neither a title nor a row whose file is missing."""
    body = [cells for line, cells in sample.items() if line >= first]
    width = Counter(map(len, body)).most_common(1)[0][0]
    for line in sorted((line for line in sample if line < first), reverse=True):
        cells = sample[line]
        names_a_file = any(Path(cell).suffix.lower() in SUFFIXES for cell in cells)
        like_a_row = any(
            cell and cell in _at(row, [place]) for place, cell in enumerate(cells) for row in body
        )
        if len(cells) >= width and not names_a_file and not like_a_row:
            return line
    return None


def _path_column(
    cells: dict[str, list[str]], holding: list[str], columns: Columns, finder: FileFinder
) -> str:
    if columns.path:
        return heading_for(columns.path, list(cells), "paths")
    holding = [heading for heading in holding if heading not in columns.labels] or holding
    holding = [
        heading
        for heading in holding
        if not re.fullmatch(MASK_NAMES, words_of(heading)[0] if words_of(heading) else "")
    ] or holding
    if (
        len(
            {
                tuple(tuple(finder.by_name(cell)) for cell in cells[heading][:SAMPLE_LINES])
                for heading in holding
            }
        )
        > 1
    ):
        raise ValueError(f"the columns {' and '.join(holding)} both name files. Give --path-column")
    return holding[0]
