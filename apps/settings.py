"""A task's settings from the command line: a --hyperparameters file, named options and --set."""

import difflib
import json
import re
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from apps.console import note
from keras_densenet.errors import InputError
from keras_densenet.utils.files import read_json

# What a search's best.json records about its winning trial. Its `epochs` is that trial's budget.
SEARCH_RECORD = ("trial", "trials", "epochs", "parameters", "validation", "test", "backend", "versions")


def from_options(settings_class: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among a command's options, and those of --set."""
    names = typing.get_type_hints(settings_class)
    named = {name: str(value) for name, value in options.items() if name in names and value is not None}
    assigned = {}
    for assignment in options.get("assignments") or ():
        key, equals, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in epochs=10, not {assignment!r}.")
        if key in named:
            raise InputError(f"{key} is given twice: by --set and by its own option.")
        assigned[key] = value.strip()
    return _converted(settings_class, named | assigned, "--set")


def from_file(settings_class: type, path: Path | None) -> dict[str, Any]:
    """Every setting in a --hyperparameters file."""
    if path is None:
        return {}
    content = read_json(path)
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} must hold a JSON object of settings, as the best.json from `tune` does.")
    if "trial" in content:
        note(f"`epochs` in {path} is the winning trial's budget, and is not applied. See --epochs.")
        content = {name: value for name, value in content.items() if name not in SEARCH_RECORD}
    return _converted(settings_class, content, str(path))


def _converted(settings_class: type, values: Mapping[str, Any], source: str) -> dict[str, Any]:
    hints, converted = typing.get_type_hints(settings_class), {}
    for name, value in values.items():
        if name not in hints:
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, hints, 1))
            raise InputError(
                f"{source} has the unknown setting {name!r}.{hint} --show-settings lists them all."
            )
        try:
            converted[name] = _as_type(hints[name], value)
        except pydantic.ValidationError as error:
            raise InputError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error
    return converted


def _as_type(hint: Any, value: Any) -> Any:
    adapter = pydantic.TypeAdapter(hint)
    kinds = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
    if not isinstance(value, str):
        return adapter.validate_json(json.dumps(value), strict=True)
    if value.lower() in ("none", "null") and type(None) in kinds:
        return None
    parts = re.split("[,x×]", value.strip("()[], "))
    is_tuple = any(typing.get_origin(kind) is tuple for kind in kinds) and not (
        int in kinds and len(parts) == 1
    )
    return adapter.validate_python(parts if is_tuple else value)


def search_candidates(settings_class: type, searches: Iterable[str]) -> dict[str, Any]:
    """From --search KEY=A,B,C or KEY=LOW:HIGH. For lists, write blocks=4,3/2,2."""
    found: dict[str, Any] = {}
    for search in searches:
        key, equals, text = search.partition("=")
        if not equals:
            raise InputError(f"--search takes KEY=A,B,C or KEY=LOW:HIGH, not {search!r}.")
        key = key.strip().replace("-", "_")
        separator = ":" if ":" in text else "/" if re.fullmatch(r"[\d, ]+/.*", text) else ","
        values = [
            _converted(settings_class, {key: each.strip()}, "--search")[key] for each in text.split(separator)
        ]
        if separator == ":" and not (len(values) == 2 and all(type(each) in (int, float) for each in values)):
            raise InputError(f"A range is two numbers, as in learning_rate=1e-4:1e-2, not {search!r}.")
        found[key] = dict(zip(("low", "high"), values, strict=True)) if separator == ":" else values
    return found


def check_all_used(unused: Mapping[str, str]) -> None:
    """Refuse a changed setting that has no effect, since it would make a false ablation."""
    for name, reason in unused.items():
        raise InputError(f"{name} would have no effect, since {reason}.")
