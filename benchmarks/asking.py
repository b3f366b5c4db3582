"""How `ask` fares on scenes as people save them."""

import argparse
import io
from collections.abc import Callable

import keras
import numpy as np
from PIL import Image, ImageOps

import sort_of_clevr as soc
from keras_densenet import InputError
from keras_densenet.classifier.gradcam import StemSaliency
from keras_densenet.models.spec import spec_of
from sort_of_clevr.cleaning import clean_scene
from sort_of_clevr.pipeline import GeneratedSplit
from sort_of_clevr.questions import PER_FAMILY, SUBTYPES
from sort_of_clevr.scenes import IMAGE_SIZE, OBJECTS, RADIUS


def saved(picture: Image.Image, format: str, **options: object) -> Image.Image:
    picture.save(file := io.BytesIO(), format, **options)
    return Image.open(file).convert("RGB")


def enlarged(picture: Image.Image, side: int, method: str) -> Image.Image:
    return picture.resize((side, side), Image.Resampling[method.upper()])


WAYS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "PNG": lambda picture: picture,
    "JPEG, quality 95": lambda picture: saved(picture, "JPEG", quality=95),
    "JPEG, quality 75": lambda picture: saved(picture, "JPEG", quality=75),
    "WebP, quality 80": lambda picture: saved(picture, "WEBP", quality=80),
    "Enlarged to 80, bilinear": lambda picture: enlarged(picture, 80, "bilinear"),
    "Enlarged to 100, nearest": lambda picture: enlarged(picture, 100, "nearest"),
    "Enlarged to 224, bicubic": lambda picture: enlarged(picture, 224, "bicubic"),
    "Enlarged to 512, Lanczos, as JPEG": lambda picture: saved(enlarged(picture, 512, "lanczos"), "JPEG"),
    "At 300, in a black frame of 2": lambda picture: ImageOps.expand(enlarged(picture, 300, "bilinear"), 2),
    "In a gray frame of 1": lambda picture: ImageOps.expand(picture, 1, "gray"),
    "In a white frame of 1": lambda picture: ImageOps.expand(picture, 1, "white"),
    "In a white frame of 4": lambda picture: ImageOps.expand(picture, 4, "white"),
}


def scores(model: keras.Model, split: str, scenes: int) -> dict[str, tuple[float, float, float]]:
    """For each way: the share refused, and the others' accuracy on all and on relational questions."""
    inputs, truth = next(soc.dataset(split, scenes, scenes=scenes).as_numpy_iterator())
    found: dict[str, tuple[float, float, float]] = {}
    for name, way in WAYS.items():
        images, kept = np.zeros_like(inputs["image"]), np.ones(scenes, bool)
        for index, image in enumerate(inputs["image"]):
            try:
                images[index] = clean_scene(way(Image.fromarray(image.astype("uint8"))), IMAGE_SIZE, name)
            except InputError:
                kept[index] = False
        answers = model.predict(inputs | {"image": images}, batch_size=25, verbose=0).argmax(axis=-1)
        right = (answers == truth)[kept] if kept.any() else np.full(truth.shape, np.nan)
        found[name] = (1 - kept.mean(), right.mean(), right[:, PER_FAMILY:].mean())
    return found


def heat_on_objects(model: keras.Model, split: str, scenes: int) -> dict[str, tuple[float, float]]:
    """By subtype: how often the hottest spot, and what share of the heat, is on an object in question."""
    inputs, truth = next(soc.dataset(split, scenes, scenes=scenes).as_numpy_iterator())
    centres, rows = np.asarray(GeneratedSplit(split, scenes=scenes).scenes.centres), np.arange(scenes)
    explainer, subjects, found = StemSaliency(model, spec_of(model)), rows % OBJECTS, {}
    distances = np.linalg.norm(centres - centres[rows, subjects][:, None], axis=-1)
    others = {"closest": distances.argsort(kind="stable")[:, 1], "furthest": distances.argmax(axis=1)}
    grid = np.stack(np.meshgrid(*[np.arange(IMAGE_SIZE)] * 2), axis=-1)
    near = np.abs(grid - centres[:, :, None, None]).max(axis=-1) <= RADIUS + 1
    for number, subtype in enumerate(SUBTYPES[:5]):
        asked = rows, OBJECTS * number + subjects
        maps = explainer.heat_maps(inputs | {"questions": inputs["questions"][asked][:, None]}, truth[asked])
        heat = np.array([enlarged(Image.fromarray(each), IMAGE_SIZE, "bilinear") for each in maps])
        on = heat * (near[rows, subjects] | near[rows, others.get(subtype, subjects)])
        hottest = (on.max(axis=(1, 2)) == heat.max(axis=(1, 2))) & heat.any(axis=(1, 2))
        found[subtype] = hottest.mean(), (on.sum(axis=(1, 2)) / heat.sum(axis=(1, 2))).mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.asking", description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--scenes", type=int, default=200)
    options, model = parser.parse_args(), soc.pretrained_model()
    print("| The scene | Refused | Right, of the rest | Relational |\n|---|---|---|---|")
    for name, (refused, right, relational) in scores(model, options.split, options.scenes).items():
        accuracy = f"{right:.2%} | {relational:.2%} |" if refused < 1 else "| |"
        print(f"| {name} | {refused:.1%} | {accuracy}")
    print("\n| Question | Hottest spot on its objects | Share of the heat on them |\n|---|---|---|")
    for subtype, (hottest, share) in heat_on_objects(model, options.split, options.scenes).items():
        print(f"| `{subtype}` | {hottest:.0%} | {share:.0%} |")


if __name__ == "__main__":
    main()
