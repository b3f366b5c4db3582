"""Writes the contents of format1.tar.xz: what release 0.1.0 saves. It runs on that release only.

KERAS_BACKEND=torch PYTHONPATH=CHECKOUT_OF_C2B7595 python make_fixtures.py NEW_FOLDER
tar -C NEW_FOLDER -cJf format1.tar.xz .
"""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy
from PIL import Image

import keras_densenet as kd
import sort_of_clevr as soc
import tuning

CASES = runpy.run_path(str(Path(__file__).with_name("cases.py")))


class Interrupt(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.epoch:
            raise KeyboardInterrupt


def models():
    from keras.src.applications.densenet import DenseNet

    from tests.helpers import disturb

    Path("models").mkdir()
    built = {name: disturb(build()) for name, build in CASES["MODELS"].items()}
    for name, model in built.items():
        model.save_weights(f"models/{name}.weights.h5")
    theirs = disturb(DenseNet([1, 1, 1, 1], weights=None, input_shape=(32, 32, 3), include_top=False))
    converted = kd.from_keras_applications(theirs, include_preprocessing=True)
    # Its first stage alone, since the whole takes megabytes.
    stage = keras.Model(converted.input, converted.get_layer("transition1").output)
    recipe = soc.recipe(**CASES["RECIPE"])
    compiled = recipe.build_model()
    soc.runs.fit(compiled, recipe, verbose=0)
    predictions = {}
    for name, model in (built | {"converted": stage, "compiled": compiled}).items():
        model.save(f"models/{name}.keras")
        predictions[name] = CASES["predict"](model)
    np.savez("models/predictions.npz", **predictions)


def runs():
    from keras_densenet.finetuning import settings

    from tests.helpers import made_checkpoint, pixels

    soc.generate("scenes.npz", 1, 8, validation_scenes=4, test_scenes=4, ternary=True, image_size=48)
    for name, tint in (("red", (1, 0.3, 0.3)), ("blue", (0.3, 0.3, 1))):
        Path("photos", name).mkdir(parents=True)
        for index in range(6):
            image = (pixels(9, 11, 3, seed=index) * tint).astype("uint8")
            Image.fromarray(image).save(f"photos/{name}/{index}.png")
    settings.MODELS["densenet121"] = ((1, 1), 4)
    safetensors.numpy.save_file(made_checkpoint((1, 1), 4, 3), "tiny.safetensors")
    for name, start in CASES["RUNS"].items():
        start(f"{name}-finished", [])
        with contextlib.suppress(KeyboardInterrupt):
            start(f"{name}-unfinished", [Interrupt(2)])


def searches():
    tuning.search(CASES["search"](), "tune-finished")
    program = f"import runpy, tuning; c = runpy.run_path({CASES['__file__']!r})"
    process = subprocess.Popen(
        [sys.executable, "-c", f"{program}; tuning.search(c['search'](), 'tune-unfinished')"]
    )
    while not Path("tune-unfinished/trials/2/checkpoints/history.json").exists():
        time.sleep(0.002)
    process.kill()
    time.sleep(2)


def remove_traces_of_the_machine():
    for path in Path().rglob("*"):
        if path.name == "log.txt":
            path.write_text("")
        elif path.suffix == ".json":
            path.write_text(path.read_text().replace(json.dumps(str(Path.cwd()))[1:-1], "FIXTURES"))
        elif path.suffix == ".png" and path.parts[0] != "photos":
            Image.open(path).resize((16, 16)).save(path)
    for path in [*Path().rglob("tensorboard"), *Path().rglob(".partial-*")]:
        shutil.rmtree(path)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    keras.utils.set_random_seed(0)
    models()
    runs()
    searches()
    remove_traces_of_the_machine()
