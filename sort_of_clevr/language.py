"""Questions in English. Only whole known forms are read, so nothing is ever guessed."""

import re

import numpy as np

from keras_densenet.errors import InputError
from sort_of_clevr.questions import SUBTYPES, Question, encode, every_question, is_ternary
from sort_of_clevr.scenes import COLOURS

FORMS = {
    "shape": "what shape is the {} object?",
    "left": "is the {} object on the left?",
    "top": "is the {} object at the top?",
    "closest": "what shape is the object closest to the {} one?",
    "furthest": "what shape is the object furthest from the {} one?",
    "count": "how many objects have the same shape as the {} one?",
    "box": "how many objects are between the {} and the {} one?",
    "band": "is an object near the line through the {} and the {} one?",
    "obtuse": "how many objects form an obtuse triangle with the {} and the {} one?",
}

# Applied in order to a question and to the forms, so that equal meanings become equal words.
_SYNONYMS = {
    r"what(?:'|’)?s": "what is",
    r"what is the shape of|which shape is": "what shape is",
    r"grey": "gray",
    r"nearest": "closest",
    r"farthest": "furthest",
    r"furthest (?:away from|to)": "furthest from",
    r"(?:that|which) is (closest|furthest)": r"\1",
    r"one|thing": "object",
    r"things": "objects",
    r"(?:on|at|in) (?:the )?(left|top)(?: side| half)?": r"at \1",
    r"(?:have|share|are) the (?:same shape as|shape of)": "share",
    r"(?:object )?and(?: the)?": "and",
    r"are there between|lie between": "are between",
    r"is (?:there )?(?:an|any|another) object (?:near|on)": "is near",
}


def _canonical(text: str) -> str:
    text = " ".join(text.casefold().split()).rstrip("?!. ")
    for pattern, replacement in _SYNONYMS.items():
        text = re.sub(rf"\b(?:{pattern})\b", replacement, text)
    return text


def phrase(question: Question) -> str:
    colours = list(COLOURS)
    return FORMS[SUBTYPES[question.subtype]].format(colours[question.colour], colours[question.second])


def understand(text: str, ternary: bool) -> Question:
    """The question that a sentence asks. `ternary` says whether that family may be asked."""
    wanted = _canonical(text)
    for question in every_question(ternary=True):
        if _canonical(phrase(question)) == wanted:
            if is_ternary(question.subtype) and not ternary:
                raise InputError(
                    f"{text!r} is a ternary question. Ask a model that was trained with --ternary."
                )
            return question
    known = [form for index, form in enumerate(FORMS.values()) if ternary or not is_ternary(index)]
    forms = "".join(f"\n  {form.format('COLOUR', 'OTHER COLOUR')}" for form in known)
    raise InputError(
        f"Cannot read the question {text!r}. With COLOUR one of {', '.join(COLOURS)}, ask:{forms}"
    )


def parse(text: str, ternary: bool = False) -> np.ndarray:
    """The vector for a sentence: 11 wide, or 18 with `ternary`.

    >>> soc.parse("is the red object on the left?").nonzero()[0].tolist()
    [0, 6, 9]
    """
    return encode(understand(text, ternary), ternary)
