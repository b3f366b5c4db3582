"""Questions in English. Only whole known forms are read, so nothing is ever guessed."""

import re

import numpy as np

from keras_densenet.errors import InputError
from sort_of_clevr.questions import SUBTYPES, encode
from sort_of_clevr.scenes import COLOURS

FORMS = {
    "shape": "what shape is the {} object?",
    "left": "is the {} object on the left?",
    "top": "is the {} object at the top?",
    "closest": "what shape is the object closest to the {} one?",
    "furthest": "what shape is the object furthest from the {} one?",
    "count": "how many objects have the same shape as the {} one?",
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
}


def _canonical(text: str) -> str:
    text = " ".join(text.casefold().split()).rstrip("?!. ")
    for pattern, replacement in _SYNONYMS.items():
        text = re.sub(rf"\b(?:{pattern})\b", replacement, text)
    return text


def phrase(colour: int, subtype: int) -> str:
    return FORMS[SUBTYPES[subtype]].format(list(COLOURS)[colour])


def parse(text: str) -> np.ndarray:
    """The question vector for a sentence."""
    wanted = _canonical(text)
    for colour, subtype in np.ndindex(len(COLOURS), len(SUBTYPES)):
        if _canonical(phrase(colour, subtype)) == wanted:
            return encode(colour, subtype)
    forms = "".join(f"\n  {form.format('COLOUR')}" for form in FORMS.values())
    raise InputError(
        f"Cannot read the question {text!r}. With COLOUR one of {', '.join(COLOURS)}, ask:{forms}"
    )
