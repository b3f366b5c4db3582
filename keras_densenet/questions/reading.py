"""Reading questions from a table, or from the folder of CLEVR or of easy-VQA."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from keras_densenet.data.dataset import MAX_CLASSES, Dataset, Example
from keras_densenet.data.names import split_word
from keras_densenet.data.tables.options import Columns
from keras_densenet.data.tables.parsing import Table, parse_table
from keras_densenet.data.tables.reading import (
    TABLE_SUFFIXES,
    Roles,
    groups_of,
    naming_table,
    neighbours_of,
    used_columns,
)
from keras_densenet.data.tables.roles import find_groups, find_splits
from keras_densenet.errors import InputError
from keras_densenet.questions.columns import (
    find_questions,
    find_types,
    named_answers,
    question_columns,
    remaining_answers,
)
from keras_densenet.questions.dataset import ROW, Numbering, Questions, merged_spellings
from keras_densenet.questions.words import fault_of, words_in
from keras_densenet.utils.types import PathLike

EASY_VQA_COLUMNS = Columns(question="column 1", answer="column 2", path="column 3")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def holds_questions(data: Path, columns: Columns) -> bool:
    """Whether a folder or a table has questions, and not a classifier's labels."""
    if not data.is_file():
        return any(published_tables(data))
    if columns.question or columns.answer:
        return True
    with naming_table(data):
        return not columns.labels and bool(question_columns(parse_table(data, columns)))


def published_tables(folder: Path) -> Iterator[tuple[str, Path, Columns]]:
    """Each split's name, table and columns, if the folder is that of CLEVR or of easy-VQA, or holds it."""
    for name, split in (("train", "train"), ("val", "validation"), ("test", "test")):
        for root in (folder, folder / "CLEVR_v1.0"):
            if (table := root / "questions" / f"CLEVR_{name}_questions.json").is_file():
                yield split, table, Columns(image_folder=root / "images" / name, path="image_filename")
        for root in (folder, folder / "data", folder / "easy_vqa" / "data"):
            if (table := root / name / "questions.json").is_file():
                yield split, table, replace(EASY_VQA_COLUMNS, image_folder=root / name / "images")


def read_questions(data: PathLike, columns: Columns | None = None) -> Questions:
    """A train.csv without splits gets them from a val.csv or test.csv beside it."""
    source, columns = Path(data), columns or Columns()
    if columns.labels or columns.separator or columns.uncertain or columns.multi_label:
        raise InputError("The options for labels are for a classifier. For questions, give --answer-column.")
    reader = _Reader(source)
    if source.is_file():
        reader.add(source, columns)
        if split_word(source.stem) == "train" and reader.splits() == {"train"} and not columns.split:
            for split, table in neighbours_of(source):
                reader.add(table, columns, split)
                reader.notes.append(f"Also read {table}. To leave it out, give --split-column none.")
    elif not (tables := list(published_tables(source))):
        found = "holds neither CLEVR nor easy-VQA" if source.exists() else "does not exist"
        raise InputError(f"{source} {found}. Name a CSV or JSON file of images, questions and answers.")
    elif columns != Columns():
        raise InputError(f"{source} is a folder, so leave out the options for a table.")
    else:
        for split, table, own_columns in tables:
            reader.add(table, own_columns, split)
    return reader.questions()


def _by_words(text: str) -> tuple[str, str]:
    return " ".join(words_in(text)), text


class _Reader:
    """Collects the rows of one table or several."""

    def __init__(self, source: Path) -> None:
        self.notes: list[str] = []
        self._source, self._columns = source, dict[str, list[str]]()
        self._paths, self._images = Numbering[Path](), dict[Path, tuple[str, Example]]()
        self._texts, self._answers, self._types = (Numbering[str]() for _ in range(3))
        self._rows: list[np.ndarray] = []

    def splits(self) -> set[str]:
        return {split for split, _ in self._images.values()}

    def add(self, source: Path, columns: Columns, split: str | None = None) -> None:
        with naming_table(source):
            table = parse_table(source, columns)
            question, answer = find_questions(table, columns.question), named_answers(table, columns.answer)
            kind = find_types(table, columns.type)
            taken = {each for each in (table.path_column, question, answer, columns.group) if each}
            split_column, splits = find_splits(table, columns.split, taken)
            kind = None if kind == split_column else kind
            groups = find_groups(table, columns.group, taken)
            if not answer and split == "test" and self._columns["answer"][0] not in table.cells:
                self.notes.append(f"Left out {source}, which has no answers.")
                return
            answer = answer or remaining_answers(table, {*taken, split_column, kind, *groups})
            roles: Roles = {
                "question": [question],
                "answer": [answer],
                "type": [kind],
                "split": [split_column],
            }
            self._columns = self._columns or used_columns(table, {**roles, "group": groups})

            splits = splits if splits and not split else [split or "train"] * len(table.files)
            kept = self._answered(table, answer, splits)
            self._add_images(table, kept, splits, groups)
            self._add_rows(table, kept, question, answer, kind)

    def _answered(self, table: Table, answer: str, splits: list[str]) -> np.ndarray:
        """Which rows have an answer. Only a competition's test split may lack them, and then all."""
        given = np.fromiter(map(bool, table.cells[answer]), bool)
        if not given.all():
            in_test = np.fromiter((split == "test" for split in splits), bool)
            if (missing := ~given & ~(in_test & ~given[in_test].any())).any():
                raise ValueError(f"line {table.lines[int(missing.argmax())]} has no answer")
            self.notes.append("Left out the test questions, which have no answers.")
        return given

    def _add_images(self, table: Table, kept: np.ndarray, splits: list[str], groups: list[str]) -> None:
        for row, (path, split, wanted) in enumerate(zip(table.files, splits, kept.tolist(), strict=True)):
            if not wanted:
                continue
            if path not in self._images:
                own_groups = tuple(sorted(groups_of(table, groups, row)))
                self._images[path] = split, Example(path, (), groups=own_groups)
            elif self._images[path][0] != split:
                raise ValueError(
                    f"line {table.lines[row]} puts {path} in a second split, which would inflate the scores. "
                    "Correct it, or give --split-column none to split by image"
                )

    def _add_rows(self, table: Table, kept: np.ndarray, question: str, answer: str, kind: str | None) -> None:
        for text in dict.fromkeys(table.cells[question]):
            if fault := fault_of(text):
                raise ValueError(
                    f"the question in line {table.lines[table.cells[question].index(text)]} {fault}"
                )
        rows = np.empty(kept.sum(), ROW)
        for field, numbering, cells in (
            ("image", self._paths, table.files),
            ("text", self._texts, table.cells[question]),
            ("answer", self._answers, table.cells[answer]),
            ("type", self._types, table.cells[kind] if kind else [""] * len(kept)),
        ):
            rows[field] = numbering.indices(compress(cells, kept))  # type: ignore[arg-type]
        self._rows.append(rows)

    def questions(self) -> Questions:
        """In order of path and text, so that the order of a table's rows does not matter."""
        if not self._images:
            raise InputError(f"{self._source} has no questions with answers.")
        rows, paths, texts = (
            np.concatenate(self._rows),
            sorted(self._paths),
            sorted(self._texts, key=_by_words),
        )
        answers, places = merged_spellings(list(self._answers), rows["answer"])
        if len(answers) > MAX_CLASSES:
            raise InputError(f"{self._source} has more than {MAX_CLASSES:,} different answers.")
        if merged := len(places) - len(answers):
            self.notes.append(
                f"{merged:,} spellings of answers differ only in case or form, and were merged."
            )
        rows["answer"] = places[rows["answer"]]
        rows["image"] = np.argsort(self._paths.indices(paths))[rows["image"]]
        rows["text"] = np.argsort(self._texts.indices(texts))[rows["text"]]
        images = Dataset(
            self._source, {}, columns=self._columns if self._source.is_file() else {}, notes=self.notes
        )
        for split, example in map(self._images.__getitem__, paths):
            images.splits.setdefault(split, []).append(example)
        order = np.lexsort((rows["answer"], rows["text"], rows["image"]))
        return Questions(images, rows[order], paths, texts, answers, list(self._types))
