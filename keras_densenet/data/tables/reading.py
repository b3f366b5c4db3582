"""From a table's columns to a dataset."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.data.folders import visible_entries
from keras_densenet.data.names import label_key, splits_of
from keras_densenet.data.tables.labels import MISSING, row_labels
from keras_densenet.data.tables.options import Columns
from keras_densenet.data.tables.parsing import Table, parse_table
from keras_densenet.data.tables.roles import find_groups, find_labels, find_splits
from keras_densenet.data.tables.rows import JSON_SUFFIXES
from keras_densenet.errors import InputError, first_line

type Roles = Mapping[str, Iterable[str | None]]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
# With at least this many images, a handful of rows cannot make a task multi-label.
MANY_IMAGES = 8
NO_GROUP = {"", "-1", "none", "unknown", *MISSING}


@contextmanager
def naming_table(source: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot use the table {source}: {first_line(error, 500)}.") from error


def files_in_table(source: Path, columns: Columns) -> list[Path]:
    with naming_table(source):
        return list(dict.fromkeys(parse_table(source, columns).files))


def read_table(source: Path, columns: Columns) -> Dataset:
    """An image may have several rows."""
    with naming_table(source):
        table = parse_table(source, columns)
        taken = {table.path_column, *columns.labels, *([columns.group] if columns.group else [])}
        split_column, splits = find_splits(table, columns.split, taken)
        taken |= {split_column or ""}
        label_columns = find_labels(table, columns.labels, taken)
        group_columns = find_groups(table, columns.group, taken | set(label_columns))

        images: dict[Path, tuple[str, Example]] = {}
        for row, (labels, unknown) in enumerate(row_labels(table, label_columns, columns)):
            path, split = table.files[row], splits[row] if splits else "train"
            groups = groups_of(table, group_columns, row)
            known_split, known = images.get(path, (split, Example(path, ())))
            if known_split != split:
                raise ValueError(f"line {table.lines[row]} puts {path} in a second split")
            merged = (
                tuple(sorted(new.union(old)))
                for new, old in zip((labels, unknown, groups), known[1:], strict=True)
            )
            images[path] = split, Example(path, *merged)

        roles: Roles = {"labels": label_columns, "split": [split_column], "group": group_columns}
        dataset = Dataset(source, {}, columns=used_columns(table, roles))
        for _, (split, example) in sorted(images.items()):
            if example.unknown and len(label_columns) == 1:
                dataset.notes[:] = ["Left out the images whose label is uncertain."]
            else:
                dataset.splits.setdefault(split, []).append(example)
        dataset.multi_label = _is_multi_label(dataset, table, columns)
        return dataset


def groups_of(table: Table, group_columns: Iterable[str], row: int) -> set[str]:
    ids = {name: label_key(table.cells[name][row]) for name in group_columns}
    return {f"{name} {each}" for name, each in ids.items() if each.casefold() not in NO_GROUP}


def used_columns(table: Table, roles: Roles) -> dict[str, list[str]]:
    """The headings that serve each purpose, and those that were left out."""
    used = {"path": [table.path_column]} | {role: list(filter(None, each)) for role, each in roles.items()}
    left = [heading for heading in table.cells if not any(heading in each for each in used.values())]
    return used | {"left out": left}


def neighbours_of(train_table: Path) -> Iterator[tuple[str, Path]]:
    """Each table of another split that lies beside a train.csv, after that split's name."""
    tables = [each for each in visible_entries(train_table.parent) if each.suffix == train_table.suffix]
    names = splits_of(each.stem for each in tables)
    return ((names[each.stem], each) for each in tables if names.get(each.stem, "train") != "train")


def _is_multi_label(dataset: Dataset, table: Table, columns: Columns) -> bool:
    examples = [example for _, example in dataset.examples()]
    odd = [example for example in examples if len(example.labels) != 1 or example.unknown]
    if columns.multi_label or not odd:
        return columns.multi_label
    if len(dataset.columns["labels"]) == 1 and not any(example.labels for example in odd):
        raise ValueError(f"{odd[0].path} has no label. Remove its row, or give --multi-label")
    # A second row for an image is more often a correction than a second label in a cell is.
    rows = Counter(table.files)
    few = len(examples) * (0.05 if all(rows[example.path] > 1 for example in odd) else 0.005)
    if len(examples) >= MANY_IMAGES and len(odd) <= max(1, few) and not odd[0].unknown:
        lines = [
            str(line) for line, path in zip(table.lines, table.files, strict=True) if path == odd[0].path
        ]
        raise ValueError(
            f"{odd[0].path} has {len(odd[0].labels)} labels (line {' and '.join(lines)}), "
            "where nearly every image "
            "has one. Correct it, or give --multi-label"
        )
    return True
