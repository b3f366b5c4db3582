"""From a CSV, JSON or JSON Lines file to rows of text, one at a time."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from keras_densenet.data.images import SUFFIXES

type Row = tuple[int, list[str]]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_TABLE_BYTES = 10**9
DELIMITERS = ",;\t|"
SAMPLE_LINES = 200
# A JSON file's keys are its headings, and stand before its first record.
KEYS_LINE = 0


def read_rows(source: Path) -> Iterator[Row]:
    """Each row that is not empty, after its line number, and without the empty cells at its end."""
    if source.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"it is larger than {MAX_TABLE_BYTES // 10**9} GB")
    is_json = source.suffix.lower() in JSON_SUFFIXES
    try:
        with source.open(encoding="utf-8-sig") as file:
            for line, cells in _json_rows(file) if is_json else _csv_rows(file):
                stripped = [cell.strip() for cell in cells]
                while stripped and not stripped[-1]:
                    stripped.pop()
                if stripped:
                    yield line, stripped
    except UnicodeDecodeError:
        advice = "" if is_json else '. In a spreadsheet, save it as "CSV UTF-8"'
        raise ValueError(f"it is not UTF-8 text{advice}") from None


def _csv_rows(file: TextIO) -> Iterator[Row]:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', file.readline(), re.I)
    file.seek(0)
    delimiter = declared[1] if declared else _delimiter(file)
    file.seek(0)
    lines = itertools.chain(["\n"], itertools.islice(file, 1, None)) if declared else file
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return ((reader.line_num, cells) for cells in reader)


def _delimiter(text: Iterable[str]) -> str:
    """The one that gives most lines the same number of cells. A space counts only if no other does."""
    lines = list(itertools.islice(filter(str.strip, text), SAMPLE_LINES))

    def regular_lines(delimiter: str) -> int:
        counts = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter))
        return max((count for width, count in counts.items() if width > 1), default=0)

    best = max(DELIMITERS, key=regular_lines)
    # A line that ends with an image's suffix is a path alone, whatever spaces it has.
    only_paths = bool(lines) and Path(lines[-1].strip()).suffix.lower() in SUFFIXES
    spaced = sum(" " in line.strip() for line in lines)
    return " " if not only_paths and regular_lines(best) < spaced / 2 else best


def _json_rows(file: TextIO) -> Iterator[Row]:
    """Records are objects or lists. Each counts as a line, and its nested values as empty cells."""
    records = _record_reader(file)
    keys = list(dict.fromkeys(key for each in records() if isinstance(each, dict) for key in each))
    yield KEYS_LINE, keys
    for number, record in enumerate(records(), start=1):
        if not isinstance(record, dict if keys else list):
            raise ValueError(f"record {number} is not {'an object' if keys else 'an object or a list'}")
        values = [record.get(key) for key in keys] if isinstance(record, dict) else record
        yield number, list(map(_as_cell, values))


def _as_cell(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value) if isinstance(value, int | float) else ""


def _record_reader(file: TextIO) -> Callable[[], Iterable[Any]]:
    """Lists the records of a list, of an object's only list, or of a file with one on each line."""

    def line_by_line() -> Iterator[Any]:
        file.seek(0)
        return (_parsed(text.strip(), line) for line, text in enumerate(file) if text.strip())

    start = list(itertools.islice(filter(str.strip, file), 2))
    if len(start) == 2 and re.fullmatch(r"\{.*\}|\[.*\]", start[0].strip()):
        return line_by_line
    whole = _parsed("".join([*start, file.read()]) if start else "[]", 0)
    records = _only_list(whole) if isinstance(whole, dict) else whole if isinstance(whole, list) else [whole]
    return lambda: records


def _only_list(content: dict[str, Any]) -> Sequence[Any]:
    lists = [key for key, value in content.items() if isinstance(value, list) and value]
    tables = [key for key in lists if isinstance(content[key][0], dict | list)]
    if len(tables) > 1:
        raise ValueError(f"it has several lists of records: {' and '.join(tables)}. Save one by itself")
    return content[tables[0]] if tables else [content]


def _parsed(text: str, lines_before: int) -> Any:
    try:
        return json.loads(text, object_hook=_without_program)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines_before + error.lineno} is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_program(record: dict[str, Any]) -> dict[str, Any]:
    """CLEVR's programs take gigabytes as objects. The last step of each is its question's type."""
    match record.get("program"):
        case [*_, {"function": str(kind)} | {"type": str(kind)}]:
            del record["program"]
            record.setdefault("question_type", kind)
    return record
