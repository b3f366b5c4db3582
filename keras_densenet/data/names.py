"""What the names of splits and classes mean, however people spell them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "devel", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "evaluation"),
}
# Words that may stand beside a split's own, as in "training_set" or "PublicTest".
FILLERS = "sets?|data(?:set)?|images?|imgs?|split|folder|dir|files|list|labels|seg|public|private|final|new|x"


def words_of(text: str) -> list[str]:
    """The words of "PatientID", "patient_id" and "Patient ID" alike. Numbers are left out."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


@lru_cache(maxsize=4096)
def split_word(text: str) -> str | None:
    """The split that a name stands for, or None. `splits_of` decides what "evaluation" is."""
    pattern = rf"(?:{FILLERS})*({'|'.join(SPLIT_WORDS)})(?:{FILLERS})*"
    found = re.fullmatch(pattern, "".join(words_of(text)))
    return SPLIT_WORDS[found[1]] if found else None


def splits_of(names: Iterable[str]) -> dict[str, str]:
    """For each name that stands for a split, which. Beside a validation split, "eval" is the test split."""
    found = {name: word for name in set(names) if (word := split_word(name))}
    evaluation = "test" if "validation" in found.values() else "validation"
    return {name: evaluation if word == "evaluation" else word for name, word in found.items()}


def normalize_label(text: str) -> str:
    """One form for accents, which macOS stores apart, and for the kinds of space that look alike."""
    return " ".join(re.sub("[\0\u200b\ufeff\u00ad]", "", unicodedata.normalize("NFC", text)).split())


def label_key(label: str) -> str:
    """Equal for labels that are the same whole number, such as 1, 1.0 and 01."""
    number = re.fullmatch(r"([+-]?\d{1,18})(?:\.0*)?", label)
    return str(int(number[1])) if number else normalize_label(label)


def one_spelling(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the shortest that means the same."""
    ordered = sorted(set(labels), key=lambda label: (len(label), label))
    shortest = {label_key(label): label for label in reversed(ordered)}
    return {label: shortest[label_key(label)] for label in ordered}


def two_spellings(counts: Mapping[str, int]) -> tuple[str, str] | None:
    """Two classes that may well be one: alike but for case or punctuation, or a lone slip of the keys."""
    seen: dict[str, str] = {}
    for name in counts:
        if (
            other := seen.setdefault(re.sub(r"(?<=\w)[ _-]+(?=[^\W\d])", " ", name.casefold()), name)
        ) != name:
            return other, name
    lone = [name for name, count in counts.items() if count == 1]
    common = [name for name, count in counts.items() if count >= 5]
    if len(lone) <= 2 and len(lone) + len(common) == len(counts):
        for name in lone:
            near = difflib.get_close_matches(name, common, 1, 0.65)
            if near and words_of(name) != words_of(near[0]):  # class_7 is no slip for class_8.
                return near[0], name
    return None
