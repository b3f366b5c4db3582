import math
from fractions import Fraction
from itertools import combinations, permutations

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.scenes import augment_scenes, random_scenes

pytestmark = pytest.mark.once

# A coarse grid, so that ties in distance are common.
GRID = st.tuples(*[st.sampled_from([5, 21, 37, 38, 53, 69])] * 2)
KEYS = st.tuples(st.integers(0, 2**32), st.integers(0, 9)).map(lambda key: tf.constant(key, tf.int64))


def answers_by_hand(centres, is_circle):
    shapes = ["circle" if circle else "square" for circle in is_circle]
    rows = []
    for me, (x, y) in enumerate(centres):
        others = [other for other in range(6) if other != me]
        distances = {other: math.dist((x, y), centres[other]) for other in others}
        sides = ["yes" if place < 37.5 else "no" for place in (x, y)]
        extremes = [shapes[pick(others, key=distances.get)] for pick in (min, max)]
        rows.append([shapes[me], *sides, *extremes, str(shapes.count(shapes[me]))])
    return [soc.ANSWERS.index(word) for column in zip(*rows, strict=True) for word in column]


def squared_distances(scenes):
    centres = scenes.centres.numpy()
    first, second = np.triu_indices(6, 1)
    return np.sort(((centres[:, first] - centres[:, second]) ** 2).sum(-1))


def test_pixels_and_answers_equal_the_reference_generators(shared):
    reference = np.load(shared / "reference-sort-of-clevr" / "scenes.npz")
    scenes = soc.Scenes(reference["centres"], reference["is_circle"])
    assert_array_equal(soc.render(scenes), reference["images"], strict=True)
    wide = reference["questions"][:, :20]
    for questions in (wide, wide[..., [0, 1, 2, 3, 4, 5, 12, 13, 15, 16, 17]]):
        assert_array_equal(soc.answer(scenes, questions), reference["true_answers"][:, :20])
    # The reference's floating point may decide the other way, but only exactly on a boundary.
    questions = reference["questions"]
    differing = np.argwhere(soc.answer(scenes, questions) != reference["true_answers"])
    assert len(differing) < 10
    for scene, place in differing:
        centres = reference["centres"][scene].astype(int)
        pair = questions[scene, place, :12].reshape(2, 6).argmax(1)
        (a, b), others = centres[pair], np.delete(centres, pair, axis=0)
        cross = (b - a)[0] * (others - a)[:, 1] - (b - a)[1] * (others - a)[:, 0]
        angles = [cross, (others - a) @ (b - a), (others - b) @ (b - a), ((others - a) * (others - b)).sum(1)]
        margins = {1: abs(cross) - 12 * abs(b - a)[0], 2: angles}[questions[scene, place, 15:].argmax()]
        assert not np.all(margins)


def ternary_by_hand(centres, first, second):
    (ax, ay), (bx, by) = centres[first], centres[second]
    others = [centre for index, centre in enumerate(centres) if index not in (first, second)]
    box = sum(min(ax, bx) <= x <= max(ax, bx) and min(ay, by) <= y <= max(ay, by) for x, y in others)
    band = ax != bx and any(abs(ay + Fraction(by - ay, bx - ax) * (x - ax) - y) <= 12 for x, y in others)
    obtuse = 0
    for other in others:
        sides = combinations((centres[first], centres[second], other), 2)
        a, b, c = sorted((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 for p, q in sides)
        obtuse += c >= a + b and (c - a - b) ** 2 < 4 * a * b  # The cosine rule: in (-1, 0].
    return 4 + box, 0 if band else 1, 4 + obtuse


@given(
    st.lists(st.tuples(*[st.sampled_from([5, 17, 29, 41, 42, 65])] * 2), min_size=6, max_size=6, unique=True)
)
def test_ternary_answers_follow_the_rules_on_every_boundary(centres):
    found = soc.answer(soc.Scenes([centres], [[False] * 6]), soc.all_questions(ternary=True)[None, 36:])
    expected = [ternary_by_hand(centres, *pair) for pair in permutations(range(6), 2)]
    assert_array_equal(found[0], np.transpose(expected).ravel())


@pytest.mark.parametrize("ones", [[0, 14, 15], [0, 6, 14, 15], [0, 7, 12, 15], [0, 1, 12, 15]])
def test_a_question_with_the_wrong_colours_is_refused(ones):
    scenes = random_scenes(1, tf.constant([0, 0], tf.int64))
    with pytest.raises(InputError, match="colour"):
        soc.answer(scenes, np.isin(range(18), ones)[None, None])


@given(st.lists(GRID, min_size=6, max_size=6, unique=True), st.lists(st.booleans(), min_size=6, max_size=6))
def test_answers_follow_the_rules_ties_included(centres, is_circle):
    found = soc.answer(soc.Scenes([centres], [is_circle]), soc.all_questions()[None])
    assert list(found[0]) == answers_by_hand(centres, is_circle)


@given(KEYS)
def test_objects_keep_their_distance_and_augmentation_keep_the_geometry(key):
    scenes = random_scenes(50, key)
    assert squared_distances(scenes).min() >= 100
    changed = augment_scenes(scenes, key)
    assert_array_equal(squared_distances(changed), squared_distances(scenes))
    circles, changed_circles = (each.is_circle.numpy().sum(1) for each in (scenes, changed))
    assert ((changed_circles == circles) | (changed_circles == 6 - circles)).all()


def test_every_augmentation_occurs():
    one = soc.Scenes([[(5, 9), (20, 30), (40, 41), (60, 7), (33, 66), (50, 55)]], [[True] + [False] * 5])
    many = augment_scenes(one.take(np.zeros(2000, int)), tf.constant([1, 2], tf.int64))
    assert len({tuple(centres[0]) for centres in many.centres.numpy()}) > 40
    assert len({frozenset(map(tuple, centres)) for centres in many.centres.numpy()}) == 8
    assert set(many.is_circle.numpy().sum(1)) == {1, 5}


def test_scenes_are_uniform_and_fewer_are_a_prefix_of_more():
    key = tf.constant([3, 0], tf.int64)
    many = random_scenes(3000, key)
    assert set(many.centres.numpy().ravel()) == set(range(5, 70))
    assert abs(many.is_circle.numpy().mean() - 0.5) < 0.02
    assert_array_equal(random_scenes(7, key).centres, many.centres[:7])


@pytest.mark.parametrize("centres", [np.full((1, 6, 2), 4), np.full((1, 6, 2), 9.5), np.full((1, 5, 2), 9)])
def test_impossible_scenes_are_refused(centres):
    with pytest.raises(InputError, match=r"[Cc]entres"):
        soc.Scenes(centres, np.zeros((1, 6), bool))
