import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.scenes import augment, random_scenes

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
    with pytest.raises(InputError, match="non-relational or relational"):
        soc.answer(scenes, reference["questions"])


@given(st.lists(GRID, min_size=6, max_size=6, unique=True), st.lists(st.booleans(), min_size=6, max_size=6))
def test_answers_follow_the_rules_ties_included(centres, is_circle):
    found = soc.answer(soc.Scenes([centres], [is_circle]), soc.all_questions()[None])
    assert list(found[0]) == answers_by_hand(centres, is_circle)


@given(KEYS)
def test_objects_keep_their_distance_and_symmetries_keep_the_geometry(key):
    scenes = random_scenes(50, key)
    assert squared_distances(scenes).min() >= 100
    changed = augment(scenes, key)
    assert_array_equal(squared_distances(changed), squared_distances(scenes))
    circles, changed_circles = (each.is_circle.numpy().sum(1) for each in (scenes, changed))
    assert ((changed_circles == circles) | (changed_circles == 6 - circles)).all()


def test_every_symmetry_occurs():
    one = soc.Scenes([[(5, 9), (20, 30), (40, 41), (60, 7), (33, 66), (50, 55)]], [[True] + [False] * 5])
    many = augment(one.take(np.zeros(2000, int)), tf.constant([1, 2], tf.int64))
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
