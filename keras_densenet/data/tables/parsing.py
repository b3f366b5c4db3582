"""From a table's rows to its headings, its columns and each row's image file."""

import itertools
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_densenet.data.folders import MASK_NAMES
from keras_densenet.data.images import SUFFIXES
from keras_densenet.data.names import normalize_label, words_of
from keras_densenet.data.tables.finder import FileFinder
from keras_densenet.data.tables.options import Columns
from keras_densenet.data.tables.rows import KEYS_LINE, SAMPLE_LINES, Row, read_rows

IMAGE_WORDS = {"image", "img", "file", "filename", "path", "photo", "picture"}


@dataclass
class Table:
    """`cells` has a list for each heading, `lines` each row's line number, and `files` its image."""

    cells: dict[str, list[str]]
    lines: Sequence[int]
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
    rows, finder = read_rows(source), FileFinder(Path(columns.image_folder or source.parent))
    sample = dict(itertools.islice(rows, SAMPLE_LINES))
    if not sample:
        raise ValueError("it is empty")
    holding = _columns_with_files(list(sample.values()), finder)
    first = next(
        line for line, cells in sample.items() if any(finder.by_name(each) for each in _at(cells, holding))
    )
    heading_line = KEYS_LINE if KEYS_LINE in sample else _heading_line(sample, first, holding)
    if heading_line is None:
        start = min(line for line in sample if len(sample[line]) >= len(sample[first]) or line == first)
    else:
        start = heading_line + 1
    body = {line: cells for line, cells in sample.items() if line >= start}

    named = [] if heading_line is None else sample[heading_line]
    width = len(named) or Counter(map(len, body.values())).most_common(1)[0][0]
    headings = [
        normalize_label(each) or f"column {index + 1}"
        for index, each in enumerate([*named, *[""] * width][:width])
    ]
    if repeated := [heading for heading, count in Counter(headings).items() if count > 1]:
        raise ValueError(f"it has two columns called {repeated[0]!r}")
    lines, cells = _as_columns(itertools.chain(body.items(), rows), headings)
    path_column = _path_column(
        cells, [headings[index] for index in holding if index < width], columns, finder
    )
    return Table(cells, lines, path_column, _files(cells, lines, path_column, finder, source.stem))


def _as_columns(rows: Iterable[Row], headings: list[str]) -> tuple[Sequence[int], dict[str, list[str]]]:
    """Equal cells share one string, since a table of questions has millions of them."""
    lines, shared, columns = array("I"), dict[str, str](), [list[str]() for _ in headings]
    for line, cells in rows:
        if len(cells) > len(headings):
            raise ValueError(f"line {line} has more cells than the table has columns")
        lines.append(line)
        for column, cell in itertools.zip_longest(columns, cells, fillvalue=""):
            column.append(shared.setdefault(cell, cell))  # type: ignore[union-attr]
    return lines, dict(zip(headings, columns, strict=True))


def _files(
    cells: dict[str, list[str]], lines: Sequence[int], path_column: str, finder: FileFinder, table_name: str
) -> list[Path]:
    files, unique = [], dict[str, Path]()
    for row, cell in enumerate(cells[path_column]):
        if not cell:
            raise ValueError(f"line {lines[row]} names no image")
        if not (path := unique.get(cell)):
            found = finder.by_name(cell)
            hints = itertools.chain((column[row] for column in cells.values()), [table_name])
            path = Path(os.path.normpath(finder.choose(cell, found, hints)))
            if len(found) <= 1:
                unique[cell] = path
        files.append(path)
    return files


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
    if any("question" in words_of(heading) for heading in cells):
        # Its rows name few images, and a question's id or a count may look like an image's id.
        named = [heading for heading in cells if IMAGE_WORDS & set(words_of(heading))]
        holding = [each for each in named if any(map(finder.by_name, cells[each][:SAMPLE_LINES]))] or holding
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
