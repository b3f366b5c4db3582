import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import sort_of_clevr as soc
from benchmarks.asking import WAYS, heat_on_objects, scores
from keras_densenet import InputError
from sort_of_clevr.answers import possible_answers
from sort_of_clevr.cleaning import clean_scene
from sort_of_clevr.questions import every_question
from sort_of_clevr.scenes import COLOURS
from tests.helpers import whole


def pictures(count, **options):
    return whole(soc.dataset("test", scenes=count, **options))[0].astype("uint8")


@pytest.mark.once
def test_a_clean_scene_is_left_as_it_is():
    for size in (48, 75):
        for pixels in pictures(15, image_size=size):
            assert_array_equal(clean_scene(Image.fromarray(pixels), size, "scene"), pixels)


@pytest.mark.slow
@pytest.mark.once
def test_the_shipped_model_is_right_on_scenes_as_people_save_them():
    found = scores(soc.pretrained_model(), "test", 25)
    for name in WAYS:
        refused, right, _ = found[name]
        assert "frame" in name or refused == 0, name
        assert refused == 1 or right >= found["PNG"][1] - 0.02, name


@pytest.mark.once
def test_what_is_no_scene_is_refused_with_the_cause(shared):
    (scene,), (larger,) = pictures(1), pictures(1, image_size=128)
    red = (scene == COLOURS["red"]).all(axis=-1, keepdims=True)
    cases = {
        "no white background": Image.open(shared / "photos" / "chelsea.png").convert("RGB"),
        "has no red object": Image.fromarray(np.where(red, 255, scene)),
        "colours other than": Image.fromarray(np.where(red, np.uint8([200, 0, 200]), scene)),
        "--image-size": Image.fromarray(larger),
        "is square": Image.fromarray(np.hstack([scene, scene])),
    }
    for cause, picture in cases.items():
        with pytest.raises(InputError, match=cause):
            clean_scene(picture, 75, "picture")


@pytest.mark.slow
@pytest.mark.once
def test_a_white_margin_is_refused_before_it_shrinks_squares_into_discs():
    for pixels in pictures(200):
        with pytest.raises(InputError):
            clean_scene(ImageOps.expand(Image.fromarray(pixels), 4, "white"), 75, "picture")


@pytest.mark.once
def test_every_true_answer_is_a_possible_one_and_the_reverse():
    scenes = soc.pipeline.GeneratedSplit("test", scenes=500).scenes
    truth = soc.answer(scenes, np.tile(soc.all_questions(ternary=True), (500, 1, 1))).numpy()
    subtypes = np.array([question.subtype for question in every_question(ternary=True)])
    for subtype in range(9):
        assert set(truth[:, subtypes == subtype].ravel()) == set(possible_answers(subtype))


@pytest.mark.mainly
def test_an_explanation_is_hottest_on_the_objects_in_question():
    for subtype, (hottest, share) in heat_on_objects(soc.pretrained_model(), "test", 24).items():
        assert hottest > 0.6 and share > 0.4, subtype
