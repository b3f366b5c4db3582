"""From a table's label cells to each row's labels."""

import re
from collections.abc import Sequence
from functools import lru_cache

from keras_densenet.data.dataset import UNKNOWN
from keras_densenet.data.names import label_key, normalize_label, one_spelling
from keras_densenet.data.tables.options import Columns
from keras_densenet.data.tables.parsing import Table

type Labels = tuple[set[str], set[str]]  # Those that an image has, and those that are uncertain.

FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), 1),
    **dict.fromkeys(("0", "false", "no", "n", ""), 0),
    **dict.fromkeys(("-1", "?", "uncertain"), UNKNOWN),
}
MISSING = {"nan", "n/a", "na", "#n/a", "null", "?", "-"}


@lru_cache(maxsize=4096)
def flag_of(cell: str) -> int | None:
    return FLAGS.get(label_key(cell.replace(",", ".")).casefold())


def holds_flags(cells: Sequence[str]) -> bool:
    """One odd cell does not change what a column is. `row_labels` names it."""
    odd = sum(flag_of(cell) is None for cell in cells)
    return any(cells) and odd <= (len(cells) >= 10) * max(1, len(cells) // 100)


def row_labels(table: Table, headings: Sequence[str], columns: Columns) -> list[Labels]:
    if len(headings) > 1:
        flags = {heading: _flags(table, heading, columns.uncertain) for heading in headings}
        return [
            (
                {name for name in headings if flags[name][row] == 1},
                {name for name in headings if flags[name][row] == UNKNOWN},
            )
            for row in range(len(table.lines))
        ]
    cells = table.cells[headings[0]]
    # -1, 0 and 1 may be three classes. With blanks or decimals, they are a radiology report's.
    has_uncertain = holds_flags(cells) and any(flag_of(cell) == UNKNOWN for cell in cells)
    if has_uncertain and (columns.uncertain or {"", "-1.0"} & set(cells)):
        return [
            (set(), {"0", "1"}) if flag == UNKNOWN else ({str(flag)}, set())
            for flag in _flags(table, headings[0], columns.uncertain)
        ]
    parts = {cell: _parts(cell, columns.separator) for cell in set(cells)}
    if columns.separator is None:
        _check_unambiguous(table, cells, parts)
    spelling = one_spelling(label for labels in parts.values() for label in labels)
    return [({spelling[label] for label in parts[cell]}, set()) for cell in cells]


def _flags(table: Table, heading: str, uncertain: str | None) -> list[int]:
    flags = []
    for line, cell in zip(table.lines, table.cells[heading], strict=True):
        if (flag := flag_of(cell)) is None:
            raise ValueError(f"line {line} has {cell!r} for {heading}, which is neither 0 nor 1")
        if flag == UNKNOWN and uncertain is None:
            raise ValueError(
                f"line {line} has {cell!r} for {heading}. "
                "Say what that counts as with --uncertain ignore, 0 or 1"
            )
        flags.append(int(uncertain or 0) if flag == UNKNOWN and uncertain != "ignore" else flag)
    return flags


def _parts(cell: str, separator: str | None) -> list[str]:
    if re.fullmatch(r"\[(?:\s*(['\"]).*\1\s*)?\]", cell):  # A list, as pandas writes one.
        parts = [found[1] for found in re.findall(r"(['\"])(.*?)\1", cell)]
    else:
        parts = cell.split(separator) if separator else re.split("[|;]", cell)
    return [label for part in parts if (label := normalize_label(part))]


def _check_unambiguous(table: Table, cells: list[str], parts: dict[str, list[str]]) -> None:
    labels = {label for each in parts.values() for label in each}
    fractions = [label for label in labels if re.fullmatch(r"-?\d*\.\d*[1-9]\d*", label)]
    if len(fractions) > max(5, len(cells) / 4):
        raise ValueError(f"its labels are measurements, such as {min(fractions)}, and not classes")
    doubtful = {label: "," for label in labels if "," in label}
    for separator in " /+&":
        pieces = {
            label: {each.strip() for each in label.split(separator)} for label in labels if separator in label
        }
        vocabulary = set().union(*pieces.values()) | (labels - pieces.keys())
        # Either the pieces are labels by themselves too, or a few of them recur in many combinations.
        doubtful |= {
            label: separator
            for label in pieces
            if pieces[label] <= labels or 1.5 * len(vocabulary) <= len(labels)
        }
    for line, cell in zip(table.lines, cells, strict=True):
        for label in parts[cell]:
            if label in doubtful:
                raise ValueError(
                    f"{label!r} in line {line} may be one label or several. "
                    f"Give --label-separator {doubtful[label]!r} for several, or '|' for one"
                )
            if label.casefold() in MISSING:
                raise ValueError(
                    f"{label!r} in line {line} may be a class or a missing label. "
                    "Remove the row, or give --label-separator '|' to take every label as it stands"
                )
