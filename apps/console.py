"""What the commands print. File names and labels are always plain text, never markup."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

MAX_ROWS = 100
_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
results = Console(**_PLAIN)
messages = Console(stderr=True, **_PLAIN)


def printable(text: object) -> str:
    """Text without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def say(text: str) -> None:
    results.print(printable(text), soft_wrap=True)


def note(text: str) -> None:
    messages.print(printable(text), soft_wrap=True)


def complain(problem: object) -> None:
    messages.print(printable(f"Error: {problem}"), style="red", soft_wrap=True)


def show_json(content: object) -> None:
    print(json.dumps(content, indent=2))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], console: Console = results) -> None:
    rows, table = list(rows), Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for column in table.columns[1:]:
        column.justify, column.overflow = "right", "fold"
    for row in rows[:MAX_ROWS]:
        table.add_row(*map(printable, row))
    console.print(table)
    if len(rows) > MAX_ROWS:
        console.print(f" and {len(rows) - MAX_ROWS:,} more, which the JSON has")


def show_accuracy(split: str, scores: Mapping[str, Any]) -> None:
    show_table(
        ("Questions", f"{split.capitalize()} accuracy"),
        ((name.replace("_", "-"), f"{score:.2%}") for name, score in scores.items()),
    )


def show_class_scores(split: str, scores: Mapping[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "–" if share is None else f"{share:.1%}"

    measures = ("precision", "recall", "f1", "auc")
    show_table(
        ("Class", "Images", "Precision", "Recall", "F1", "AUC"),
        (
            (name, row["images"], *(percent(row[each]) for each in measures))
            for name, row in scores["classes"].items()
        ),
    )
    overall = (
        f"{name.replace('_', ' ')} {value:.2%}" for name, value in scores.items() if isinstance(value, float)
    )
    say(f"On {scores['images']:,} images ({split}): {', '.join(overall)}")


def show_answer_scores(split: str, scores: Mapping[str, Any]) -> None:
    show_table(
        ("Type", "Questions", "Accuracy", "Blind guess"),
        (
            (name, f"{row['questions']:,}", f"{row['accuracy']:.2%}", f"{row['blind_accuracy']:.2%}")
            for name, row in (("all", scores), *scores["types"].items())
        ),
    )
    say(f"On {scores['images']:,} images ({split}). The blind guess is each question's commonest answer.")
    if scores["unknown_words"]:
        say(
            f"{scores['unknown_words']:,} questions have words that the model has never seen, and leaves out."
        )
    if scores["unknown_answers"]:
        say(f"{scores['unknown_answers']:,} answers are not among the model's, and count as wrong.")


def show_int8_report(report: Mapping[str, Any]) -> None:
    def row(title: str, name: str, form: str, unit: float = 1) -> list[str]:
        return [title, *(form.format(report[prefix + name] / unit) for prefix in ("float_", ""))]

    rows = [row("Size", "size", "{:.2f} MB", 1e6), row("Time an image", "milliseconds", "{:.2f} ms")]
    if report["accuracy"] is not None:
        rows.append(row("Accuracy", "accuracy", "{:.2%}"))
    show_table(("", "float32", "8 bits"), rows)
    say(
        f"Calibrated on {report['calibration_images']:,} images. On {report['checked_images']:,} others, "
        f"the agreement with float32 is {report['agreement']:.2%}."
    )
    if report["method"] == "dynamic":
        say("Calibrated ranges were too coarse, so this file finds them as it runs (dynamic quantisation).")
    if report["why_unlabelled"]:
        note(f"No accuracy, since the data has no labels to use: {report['why_unlabelled']}")


def show_contents(folder: Path) -> None:
    entries = sorted(
        entry
        for entry in folder.glob("[!.]*")
        if entry.name not in ("run.json", "oracle.json", "images.json")
    )
    say(f"In {folder}: {', '.join(entry.name + '/' * entry.is_dir() for entry in entries)}")


def show_summary(summary: Mapping[str, Any], console: Console) -> None:
    """How a dataset was read."""
    splits, (black, white) = summary["splits"], summary["pixel_range"]
    lines = _columns_line(summary)
    kind = "any number of labels" if summary["multi_label"] else "one class"
    groups = f", in {summary['groups']:,} groups" if summary["groups"] else ""
    lines.append(
        f"{summary['images']:,} images with {kind} each{groups}. Pixels run from {black} to {white}."
    )
    console.print(printable("\n".join(lines)), soft_wrap=True)
    counts = [(name, *each.values()) for name, each in summary["class_counts"].items()]
    show_table(("Class", *map(str.capitalize, splits)), [("all images", *splits.values()), *counts], console)
    for line in summary["notes"]:
        console.print(printable(line), soft_wrap=True)


def show_questions(summary: Mapping[str, Any], console: Console) -> None:
    """How a table of questions was read."""
    answers, (height, width) = summary["answers"], summary["image_size"]
    lines = [
        *_columns_line(summary),
        f"{summary['words']:,} words, and {len(answers):,} answers: {', '.join(answers[:20])}"
        + (", …" if len(answers) > 20 else "."),
        f"Images are fitted to {height}×{width}, for {summary['epochs']} epochs.",
    ]
    console.print(printable("\n".join(lines)), soft_wrap=True)
    counts = [("images", *summary["splits"].values()), ("questions", *summary["questions"].values())]
    show_table(("", *map(str.capitalize, summary["splits"])), counts, console)
    for line in summary["notes"]:
        console.print(printable(line), soft_wrap=True)


def _columns_line(summary: Mapping[str, Any]) -> list[str]:
    used = [f"{role.capitalize()}: {', '.join(names)}" for role, names in summary["columns"].items() if names]
    return [f"Columns. {'. '.join(used)}."] if used else []
