"""Which of a table's columns hold the questions, the answers and the questions' types."""

from collections.abc import Collection

from keras_densenet.data.names import words_of
from keras_densenet.data.tables.options import NO_COLUMN
from keras_densenet.data.tables.parsing import Table
from keras_densenet.data.tables.rows import SAMPLE_LINES

# Headings without their spaces, signs and numbers. Each tuple counts only if no earlier one has a match.
QUESTION_HEADINGS = (("question", "questions", "questiontext"), ("query", "prompt", "q"))
ANSWER_HEADINGS = (
    ("answer", "answers", "answertext", "multiplechoiceanswer", "correctanswer"),
    ("label", "target", "response", "a"),
)
TYPE_HEADINGS = (
    ("questiontype", "qtype", "questioncategory", "questionfamily"),
    ("type", "category", "family", "kind"),
    ("answertype",),
)


def question_columns(table: Table) -> list[str]:
    """By their heading, or else those in which most cells end with a question mark."""

    def asks(cells: list[str]) -> bool:
        return sum(cell.endswith("?") for cell in cells) > len(cells) / 2

    others = [heading for heading in table.cells if heading != table.path_column]
    return _headed(others, QUESTION_HEADINGS) or [
        heading for heading in others if asks(table.cells[heading][:SAMPLE_LINES])
    ]


def find_questions(table: Table, wanted: str | None) -> str:
    return table.column(wanted, "questions") if wanted else _only(question_columns(table), "question", table)


def named_answers(table: Table, wanted: str | None) -> str | None:
    """The column of answers, if the user or a heading names it."""
    if wanted:
        return table.column(wanted, "answers")
    found = _headed(table.cells, ANSWER_HEADINGS)
    return _only(found, "answer", table) if found else None


def remaining_answers(table: Table, taken: Collection[str | None]) -> str:
    """The only column that has no other purpose, and is no number for each row."""
    ids = {"id", "index", "no", "nr", "number", "row", "qid"}
    others = [each for each in table.cells if each not in taken and not ids & set(words_of(each))]
    return _only(others, "answer", table)


def find_types(table: Table, wanted: str | None) -> str | None:
    if wanted:
        return None if wanted == NO_COLUMN else table.column(wanted, "question types")
    found = _headed(table.cells, TYPE_HEADINGS)
    return _only(found, "type", table) if found else None


def _headed(headings: Collection[str], names: tuple[tuple[str, ...], ...]) -> list[str]:
    matches = ([each for each in headings if "".join(words_of(each)) in group] for group in names)
    return next(filter(None, matches), [])


def _only(found: list[str], role: str, table: Table) -> str:
    if len(found) != 1:
        raise ValueError(
            f"give --{role}-column to say where the {role}s are. Its columns are {', '.join(table.cells)}"
        )
    return found[0]
