"""Writes Fashion-MNIST (Zalando Research, MIT licence) as the image folders that the docs fine-tune on."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)


def read(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), "uint8", offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fashion_mnist", description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--per-class", type=int, default=500, help="the first so many training images")
    parser.add_argument(
        "--trim", action="store_true", help="cut each image to its object, so that shapes differ"
    )
    options = parser.parse_args()
    for split, prefix, most in (("train", "train", options.per_class), ("test", "t10k", None)):
        images = read(options.source / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(options.source / f"{prefix}-labels-idx1-ubyte.gz", 8)
        for label, name in enumerate(CLASSES):
            (folder := options.out / split / name).mkdir(parents=True)
            for index in np.flatnonzero(labels == label)[:most]:
                image = Image.fromarray(images[index])
                box = image.point(lambda level: level > 20).getbbox() if options.trim else None
                image.crop(box).save(folder / f"{index}.png")


if __name__ == "__main__":
    main()
