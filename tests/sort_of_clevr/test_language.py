import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.answers import answer_text
from sort_of_clevr.language import phrase
from sort_of_clevr.questions import SUBTYPES, every_question

pytestmark = pytest.mark.once


@given(st.integers(0, 125), st.sampled_from([str.upper, str.title, lambda text: f"  {text[:-1]} "]))
def test_every_question_survives_being_typed(index, typed):
    text = typed(phrase(every_question(ternary=True)[index]))
    assert_array_equal(soc.parse(text, ternary=True), soc.all_questions(ternary=True)[index])


def test_a_ternary_question_needs_a_ternary_model_and_counts_from_zero():
    text = "How many objects lie between the red one and the grey one?"
    assert list(np.flatnonzero(soc.parse(text, ternary=True))) == [0, 10, 14, 15]
    with pytest.raises(InputError, match="--ternary"):
        soc.parse(text)
    assert [answer_text(4, SUBTYPES.index(subtype)) for subtype in ("count", "box")] == ["1", "0"]


@pytest.mark.parametrize(
    ("text", "ones"),
    [
        ("what shape is the object closest to the red one?", [0, 7, 8]),
        ("What's the shape of the object that is farthest from the GREY object", [4, 7, 9]),
        ("is the blue one on the left side?", [2, 6, 9]),
        ("How many objects have the shape of the yellow object?", [5, 7, 10]),
    ],
)
def test_other_wordings(text, ones):
    assert list(np.flatnonzero(soc.parse(text))) == ones


@pytest.mark.parametrize(
    "text",
    [
        "",
        "is the red object on the right?",
        "is the red object not on the left?",
        "what colour is the object closest to the red one?",
        "what shape is the purple object?",
        "is the red object on top of the blue one?",
        "how many other objects have the same shape as the red one?",
    ],
)
def test_anything_else_gets_the_forms_and_no_guess(text):
    with pytest.raises(InputError, match="what shape is the COLOUR object"):
        soc.parse(text)
