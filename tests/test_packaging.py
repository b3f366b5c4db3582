import shutil
import zipfile

import keras
import pytest

from tests.helpers import ROOT, run_python

PACKAGES = {"keras_densenet", "sort_of_clevr", "tuning", "apps"}
WITHOUT_TENSORFLOW = """
import sys
from pathlib import Path
sys.modules["tensorflow"] = None
import keras_densenet as kd
from keras_densenet.classifier import settings
settings.MODELS["densenet121"] = ((1,), 4)
results = kd.finetune(*sys.argv[1:], weights=None, image_size=32, epochs=3, learning_rate=0.02, verbose=0)
assert list(Path(sys.argv[2], "tensorboard").rglob("events.*"))
assert results["history"][-1]["loss"] < results["history"][0]["loss"]
"""


@pytest.mark.once
def test_the_wheel_built_from_the_sdist_holds_the_packages_and_their_data_alone(tmp_path):
    shutil.copytree(
        ROOT, tmp_path / "tree", ignore=shutil.ignore_patterns(".*", "runs", "*.egg-info", "__pycache__")
    )
    process = run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "tree")
    assert process.returncode == 0, process.stderr
    names = {
        name for name in zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist() if ".dist-info/" not in name
    }
    sources = {path.relative_to(ROOT).as_posix() for name in PACKAGES for path in (ROOT / name).rglob("*.py")}
    markers = {f"{name}/py.typed" for name in PACKAGES - {"apps"}}
    markers.add("keras_densenet/models/imagenet_synsets.txt")
    assert names == sources | markers | {
        "sort_of_clevr/best.keras",
        "sort_of_clevr/best-ternary.keras",
        "keras_densenet/models/imagenet_labels.txt",
    }


@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="it is the backend")
@pytest.mark.slow
def test_a_classifier_trains_where_tensorflow_cannot_be_imported(tmp_path, photo_folder):
    process = run_python("-c", WITHOUT_TENSORFLOW, photo_folder, tmp_path / "run")
    assert process.returncode == 0, process.stderr
