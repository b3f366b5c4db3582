import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The backends' tests run side by side, and idle threads spin.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling is slow. `make test-all` sets 0.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import hypothesis
import keras
import pytest
from PIL import Image

import keras_densenet as kd
import sort_of_clevr as soc
from keras_densenet.classifier import settings
from keras_densenet.utils.files import load_model, save_model
from tests.helpers import TINY_RECIPE, disturb, made_weights, pixels
from tests.made_questions import TINY_QUESTIONS, made_questions, write_table

gc.set_threshold(100_000)  # Graphs are millions of small objects, which the collector would walk often.
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="also run `slow` tests, and `mainly` ones on this backend"
    )


def pytest_collection_modifyitems(config, items):
    def runs_here(item):
        limit = item.get_closest_marker("once")
        if not config.getoption("all"):
            if item.get_closest_marker("slow"):
                return False
            limit = limit or item.get_closest_marker("mainly")
        return limit is None or keras.backend.backend() == limit.kwargs.get("on", "tensorflow")

    config.hook.pytest_deselected(items=[item for item in items if not runs_here(item)])
    items[:] = filter(runs_here, items)


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Many tests, and the processes that they start, compile the same steps."""
    if keras.backend.backend() == "jax":
        import jax

        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
        jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data: photos/ and reference-sort-of-clevr/."""
    if not os.environ.get("KERAS_DENSENET_TEST_DATA"):
        pytest.skip("KERAS_DENSENET_TEST_DATA is not set")
    return Path(os.environ["KERAS_DENSENET_TEST_DATA"])


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    soc.train(soc.recipe(**TINY_RECIPE), folder, verbose=0)
    return folder


@pytest.fixture(scope="session")
def trained_vqa(finished_run):
    return load_model(finished_run / "model.keras")


@pytest.fixture(scope="session")
def classifier():
    keras.utils.set_random_seed(0)
    labels = ["ant", "[red]bee", "cát", "dog", "eel", "fox"]
    return disturb(kd.DenseNet((2, 1), 4, dilation_base=2, input_shape=(32, 32, 3), classes=6, labels=labels))


@pytest.fixture(scope="session")
def classifier_file(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "model.keras"
    save_model(classifier, path)
    return path


@pytest.fixture(scope="session")
def questions_run(tmp_path_factory):
    """A folder with questions.csv, its images, and a finished run in run/."""
    folder = tmp_path_factory.mktemp("questions")
    kd.train_on_questions(
        write_table(folder, made_questions(folder)), folder / "run", **TINY_QUESTIONS, verbose=0
    )
    return folder


@pytest.fixture(scope="session")
def words_model(questions_run):
    return load_model(questions_run / "run" / "model.keras")


@pytest.fixture
def photo_folder(tmp_path):
    """Noise in two tints, 16 images of one and 8 of the other."""
    for name, tint, count in (("red", (1, 0.3, 0.3), 16), ("$blue^$", (0.3, 0.3, 1), 8)):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray((pixels(36, 44, 3, seed=index) * tint).astype("uint8")).save(
                folder / f"{index}.png"
            )
    return tmp_path / "photos"


@pytest.fixture
def tiny_weights(tmp_path, monkeypatch):
    """Makes `finetune`'s default network tiny, and returns a file of weights for it."""
    monkeypatch.setitem(settings.MODELS, "densenet121", ((1, 1), 4))
    return made_weights(tmp_path, (1, 1), 4, classes=3)
