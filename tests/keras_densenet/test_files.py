import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from keras_densenet.utils.files import atomically, load_model
from tests.helpers import as_numpy, pixels, run_python

PREDICT = """
import os, sys
if os.environ["KERAS_BACKEND"] != "tensorflow":
    sys.modules["tensorflow"] = None  # The models must not need it.
import keras, keras_densenet, numpy as np
vqa, classifier = map(keras.saving.load_model, sys.argv[1:3])
data = dict(np.load(sys.argv[3]))
np.savez(sys.argv[4], classifier.predict_on_batch(data.pop("photos")), vqa.predict_on_batch(data))
"""


@pytest.mark.parametrize("distance", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_saved_model_predicts_the_same_on_another_backend(
    tmp_path, finished_run, trained_vqa, classifier, classifier_file, distance
):
    data = {"image": pixels(2, 75, 75, 3), "questions": np.eye(11, dtype="float32")[None].repeat(2, 0)}
    np.savez(tmp_path / "data.npz", photos=pixels(2, 32, 32, 3), **data)
    backends = ["tensorflow", "jax", "torch"]
    other = backends[(backends.index(keras.backend.backend()) + distance) % 3]
    files = finished_run / "model.keras", classifier_file, tmp_path / "data.npz", tmp_path / "found.npz"
    process = run_python("-c", PREDICT, *files, KERAS_BACKEND=other)
    assert process.returncode == 0, process.stderr
    labels, answers = np.load(files[-1]).values()
    assert_allclose(labels, as_numpy(classifier(pixels(2, 32, 32, 3))), atol=1e-5)
    assert_allclose(answers, trained_vqa.predict_on_batch(data), atol=1e-5)


@pytest.mark.once
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomically(tmp_path / "kept") as temporary:
        temporary.write_text("ne")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


@pytest.mark.once
def test_wrong_model_files_are_named(tmp_path, classifier_file):
    (tmp_path / "cut.keras").write_bytes(classifier_file.read_bytes()[:5000])
    (tmp_path / "notes.txt").write_text("hello")
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    causes = {
        "absent.keras": "does not exist",
        "notes.txt": "not a .keras",
        "cut.keras": "damaged",
        "code.keras": "Lambda",
    }
    for name, cause in causes.items():
        with pytest.raises(kd.InputError, match=f"{name}.*{cause}"):
            load_model(tmp_path / name)
