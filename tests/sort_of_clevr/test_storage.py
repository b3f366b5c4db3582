import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.scenes import COLOURS
from sort_of_clevr.storage.pickles import load_arrays
from tests.helpers import whole

pytestmark = pytest.mark.once


@pytest.fixture
def archive(tmp_path):
    sizes = {"train_scenes": 9, "validation_scenes": 3, "test_scenes": 4}
    soc.generate(tmp_path / "data.npz", 1, **sizes, ternary=True, image_size=64)
    return tmp_path / "data.npz"


def edited(path, **changes):
    content = {name: array for name, array in (dict(np.load(path)) | changes).items() if array is not None}
    np.savez(path.with_name("edited.npz"), **content)
    return path.with_name("edited.npz")


@pytest.mark.parametrize(("width", "families"), [(11, 2), (18, 3)])
def test_the_common_generators_pickles_are_read_as_rgb_in_family_order(shared, width, families):
    path = shared / "reference-sort-of-clevr" / f"questions{width}.pickle"
    train, test = pickle.loads(path.read_bytes())
    images, questions, answers = whole(soc.read_dataset(path, "test"))
    for scene, (_, *asked) in enumerate(test):
        assert_array_equal(questions[scene], np.concatenate([vectors for vectors, _ in asked[::-1]]))
        assert_array_equal(answers[scene], np.concatenate([indices for _, indices in asked[::-1]]))
        assert set(map(tuple, images[scene].reshape(-1, 3))) == {*COLOURS.values(), (255, 255, 255)}
    assert questions.shape == (4, 10 * families, width)

    parts = [whole(soc.read_dataset(path, split))[0] for split in ("train", "validation")]
    assert [len(part) for part in parts] == [7, 1]
    assert {image.tobytes() for part in parts for image in part} == {
        np.rint(255 * scene[0][..., ::-1]).astype("float32").tobytes() for scene in train
    }
    recipe = soc.SortOfClevrTask(soc.recipe(data=path)).settings
    assert (recipe.ternary, recipe.augment, recipe.train_scenes) == (width == 18, False, 7)


def test_our_archive_trains_on_the_very_batches_that_the_generator_gives(archive):
    stored = soc.SortOfClevrTask(soc.recipe(data=archive, seed=1))
    generated = soc.SortOfClevrTask(
        soc.recipe(
            seed=1, ternary=True, image_size=64, train_scenes=9, test_scenes=4, subjects_per_scene=None
        )
    )
    assert stored.settings.augment
    for split in ("train", "test"):
        for ours, theirs in zip(
            *(whole(each.split(split).epoch(2)) for each in (stored, generated)), strict=True
        ):
            assert_array_equal(ours, theirs)


@pytest.mark.parametrize("interrupted", ["data.png", "data.npz"])
def test_an_interrupted_generate_is_finished_by_the_same_call(tmp_path, monkeypatch, interrupted):
    sizes, rename = {"train_scenes": 2, "validation_scenes": 1, "test_scenes": 1}, Path.replace

    def interrupting(source, target):
        if target.name == interrupted:
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupting)
        soc.generate(tmp_path / "data.npz", **sizes)
    soc.generate(tmp_path / "data.npz", **sizes)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "data.png"]
    assert len(whole(soc.read_dataset(tmp_path / "data.npz", "train"))[0]) == 2


def test_generate_overwrites_no_other_picture(tmp_path):
    (tmp_path / "data.png").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"data\.png already exists"):
        soc.generate(tmp_path / "data.npz", train_scenes=2)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


def test_edited_images_are_not_replaced_by_their_scenes(archive):
    dark = np.load(archive)["train_images"] // 2
    task = soc.SortOfClevrTask(soc.recipe(data=edited(archive, train_images=dark)))
    assert not task.settings.augment and whole(task.split("train").epoch(0))[0].max() == 127


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"test_answers": None}, "no array test_answers"),
        ({"format": 2}, "newer"),
        ({"test_answers": np.full((4, 54), 10)}, "answers from 0 to 9"),
        ({"test_answers": np.zeros((3, 54))}, "differ in number"),
        ({"test_images": np.zeros((4, 64, 64, 3))}, "not uint8"),
        ({"test_questions": np.zeros((4, 54, 18))}, "one colour"),
        ({"test_questions": np.tile(soc.all_questions(True)[:1], (4, 54, 1))}, "equally many"),
        ({"test_images": np.array([print])}, "allow_pickle"),
    ],
)
def test_a_faulty_archive_is_named(archive, changes, cause):
    with pytest.raises(InputError, match=rf"edited\.npz .*{cause}"):
        soc.read_dataset(edited(archive, **changes), "test")


def test_settings_that_contradict_the_file_are_refused(archive):
    with pytest.raises(InputError, match="image_size 64, not 75"):
        soc.SortOfClevrTask(soc.recipe(data=archive, image_size=75))


@given(
    arrays.arrays(st.sampled_from(["<f8", ">f4", "u1", "<i8", "?"]), arrays.array_shapes(min_side=0)),
    st.integers(2, 5),
    st.randoms(),
)
@example(np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0), 5, None)
def test_arrays_survive_every_pickle_protocol(array, protocol, random):
    array = array.transpose(random.sample(range(array.ndim), array.ndim)) if random else array
    if array.size == 0 and protocol == 2:
        return  # Empty bytes are a call of `bytes` there, and no scene has any.
    loaded, scalar = load_arrays(io.BytesIO(pickle.dumps([array, np.int64(7)], protocol)))
    assert_array_equal(np.asarray(loaded), array)
    assert scalar == 7


def test_a_pickle_that_names_anything_else_is_refused_and_nothing_runs(tmp_path):
    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content, cause in ((Calls(), "mkdir"), (np.load, "numpy.load"), (np.array([None]), "only numbers")):
        (tmp_path / "data.pickle").write_bytes(pickle.dumps(([content], [])))
        with pytest.raises(InputError, match=cause):
            soc.read_dataset(tmp_path / "data.pickle", "test")
    assert not (tmp_path / "made").exists()


def test_a_recipe_reads_no_file():
    assert soc.recipe(data="absent.npz", train_scenes=5).changed(epochs=2).train_scenes == 5
