"""From a question's text to token ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from keras_densenet.errors import InputError

# A word is a run of letters and digits, or one of these signs. Anything else only separates words.
SIGNS = "<>=+%$"
WORD = re.compile(rf"[^\W_]+|[{SIGNS}]")
MAX_WORDS = 200
MAX_VOCABULARY = 50_000


def words_in(question: str) -> list[str]:
    return WORD.findall(question.lower())


def vocabulary_of(questions: Iterable[str]) -> list[str]:
    """The word for each id, commonest first. Id 0 is the padding."""
    counts = Counter(word for question in questions for word in words_in(question))
    if len(counts) > MAX_VOCABULARY:
        raise InputError(f"The questions have more than {MAX_VOCABULARY:,} different words.")
    return ["", *sorted(counts, key=lambda word: (-counts[word], word))]


def token_ids(questions: Sequence[str], vocabulary: Sequence[str]) -> np.ndarray:
    """A row for each question, padded with 0. Unknown words have no embedding, and are left out."""
    ids = {word: index for index, word in enumerate(vocabulary)}
    tokens = np.zeros((len(questions), max(len(words_in(each)) for each in questions)), "uint16")
    for row, question in zip(tokens, questions, strict=True):
        known = [ids[word] for word in words_in(question) if word in ids]
        row[: len(known)] = known
    return tokens


def fault_of(question: str) -> str | None:
    """Why a text cannot be a question, if it cannot."""
    count = len(words_in(question))
    return "has no words" if not count else f"has more than {MAX_WORDS} words" if count > MAX_WORDS else None
