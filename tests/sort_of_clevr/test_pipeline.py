import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.pipeline import GeneratedSplit
from sort_of_clevr.scenes import COLOURS
from tests.helpers import whole

pytestmark = pytest.mark.once


def test_splits_have_their_sizes_and_share_no_scene():
    splits = [GeneratedSplit(name).scenes.centres.numpy() for name in ("train", "validation", "test")]
    assert [len(split) for split in splits] == [9800, 1000, 2000]
    assert len({scene.tobytes() for split in splits for scene in split}) == 12_800
    assert len(soc.dataset("train")) == 154


def test_the_seed_alone_decides_every_epoch():
    def two_passes(seed, global_seed):
        keras.utils.set_random_seed(global_seed)
        data = soc.dataset("train", 4, seed, scenes=10)
        return np.stack([whole(data)[0], whole(data)[0]])

    passes = two_passes(1, global_seed=5)
    assert_array_equal(passes, two_passes(1, global_seed=6))
    assert not np.array_equal(passes[0], passes[1])
    assert not np.array_equal(passes, two_passes(2, global_seed=5))
    assert_array_equal(whole(GeneratedSplit("train", 4, 1, 10).batches_from(1).take(3))[0], passes[1])


def test_augmented_labels_match_the_pixels():
    images, _, answers = whole(soc.dataset("train", 16, scenes=40))
    for image, row in zip(images, answers, strict=True):
        # Yellow is painted last, so nothing hides it.
        y, x = np.nonzero((image == COLOURS["yellow"]).all(-1))
        seen = [
            "square" if len(x) == 121 else "circle",
            *("yes" if axis.mean() < 37.5 else "no" for axis in (x, y)),
        ]
        assert [soc.ANSWERS[index] for index in row[[5, 11, 17]]] == seen


def test_fixed_questions_stay_with_their_scene_and_keep_the_families_apart():
    data = soc.dataset("train", 4, scenes=10, augment=False, questions_per_family=10)
    first, second = (
        {image.tobytes(): asked.tobytes() for image, asked, _ in zip(*whole(data), strict=True)}
        for _ in range(2)
    )
    assert first == second and len(set(first.values())) == 10
    questions = whole(data)[1]
    assert questions[:, :10, 6].all() and questions[:, 10:, 7].all()


def test_a_larger_image_with_ternary_questions_keeps_the_rules():
    options = {"scenes": 60, "ternary": True, "image_size": 128}
    images, questions, answers = whole(soc.dataset("train", 16, **options))
    assert images.shape[1:] == (128, 128, 3)
    assert_array_equal(questions[..., 12:15].argmax(-1), np.tile(np.repeat(range(3), 18), (60, 1)))
    assert len({question.tobytes() for question in questions.reshape(-1, 18)}) == 126
    x = np.array([np.nonzero((image == COLOURS["yellow"]).all(-1))[1].mean() for image in images])
    assert x.max() > 110
    assert_array_equal(answers[:, 11] == soc.ANSWERS.index("yes"), x < 64)


def test_the_pipeline_calls_no_python():
    graph = tf.compat.v1.GraphDef.FromString(
        GeneratedSplit("train", scenes=8).epoch(0)._as_serialized_graph().numpy()
    )
    operations = {node.op for function in graph.library.function for node in function.node_def}
    assert "TensorScatterUpdate" in operations
    assert not [name for name in operations if "PyFunc" in name]


@pytest.mark.parametrize(
    "options", [{"split": "val"}, {"batch_size": 0}, {"seed": -1}, {"scenes": 10**9}, {"image_size": 20}]
)
def test_impossible_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        soc.dataset(**{"split": "test", **options})


def test_the_archive_holds_what_the_pipeline_serves(tmp_path):
    sheet = soc.generate(tmp_path / "data.npz", seed=3, train_scenes=501)
    stored = np.load(tmp_path / "data.npz")
    served = whole(soc.dataset("train", seed=3, scenes=501, augment=False))
    assert {image.tobytes() for image in stored["train_images"]} == {
        image.astype("uint8").tobytes() for image in served[0]
    }
    for name, part in zip(
        ("images", "questions", "answers"), whole(soc.dataset("validation", seed=3)), strict=True
    ):
        assert_array_equal(stored[f"validation_{name}"], part)
    assert_array_equal(
        soc.render(soc.Scenes(stored["test_centres"], stored["test_is_circle"])), stored["test_images"]
    )
    (tmp_path / "data.npz").unlink()
    with pytest.raises(InputError, match=f"{sheet.name} already exists"):
        soc.generate(tmp_path / "data.npz")
