"""Writes api.md from the docstrings of every public name. Run `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_densenet
import sort_of_clevr
import tuning

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    "kd": keras_densenet,
    "kd.applications": keras_densenet.applications,
    "kd.training": keras_densenet.training,
    "soc": sort_of_clevr,
    "tuning": tuning,
}
INTRODUCTION = """\
# API reference

`make docs` writes this page from the docstrings. The examples assume `import keras_densenet as kd`,
`import sort_of_clevr as soc` and `import tuning`; a small classifier `model` for 32×32 images of the
classes in `photos/blue` and `photos/red`; `questions.csv`, which asks each photo's colour; and one scene, as
`scenes` and as `scene.png`.
"""


def public_objects() -> Iterator[tuple[str, Any]]:
    for prefix, module in MODULES.items():
        for name in module.__all__:
            if callable(value := getattr(module, name)) and not value.__module__.startswith("keras."):
                yield f"{prefix}.{name}", value


def signature(name: str, value: Any) -> str:
    if inspect.isclass(value) and (issubclass(value, Exception) or inspect.isabstract(value)):
        return f"class {name}"
    words = []
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        text = str(parameter.replace(annotation=parameter.empty))
        words.append(re.sub(r"=<.*>", "=...", text))
    line = f"{name}({', '.join(words)})"
    return line if len(line) <= 100 else "\n".join([f"{name}(", *(f"    {word}," for word in words), ")"])


def markdown(paragraph: str) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    if paragraph.startswith(("Args:", "Attributes:")):
        entries = re.findall(r"^    (\w[\w, ]*): (.*(?:\n        .*)*)", paragraph, re.MULTILINE)
        return "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
    return paragraph


def page() -> str:
    parts = [INTRODUCTION.rstrip()]
    for name, value in public_objects():
        parts += [f"## `{name}`", f"```text\n{signature(name, value)}\n```"]
        parts += map(markdown, inspect.cleandoc(value.__doc__).split("\n\n"))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
