"""The errors a user can cause, and the checks on settings that raise them."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real


class DenseNetError(Exception):
    """The base of all errors. Its message is one line that names the cause and the remedy."""


class InputError(DenseNetError, ValueError):
    """A setting or file that cannot be used."""


class DivergedError(DenseNetError, FloatingPointError):
    """Training produced numbers that are not finite."""


class ExportError(DenseNetError, RuntimeError):
    """An export could not be written, or did not match its model."""


class WriteError(DenseNetError, OSError):
    """A full disk, or a place that cannot be written to."""


def check_integer(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_number(name: str, value: object, low: float, high: float, ends: str = "[)") -> None:
    """Check that `value` lies in an interval; `ends` holds the interval's two brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (number, ends[0]) == (low, "[") or (number, ends[1]) == (high, "]"):
            return
    raise InputError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def first_line(error: BaseException, length: int = 200) -> str:
    """A library's error, short enough to quote in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:length].rstrip(".") if lines else type(error).__name__


def as_list(items: Sequence[str], most: int = 200) -> str:
    """Indented lines, to follow a message's colon."""
    return "".join(f"\n  {item}" for item in items[:most]) + "\n  …" * (len(items) > most)
