"""Writes Sort-of-CLEVR as image files and a table of English questions, each in one of several wordings.

python -m benchmarks.written_scenes FOLDER [--times 10]
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

import sort_of_clevr as soc
from keras_densenet.utils.files import check_absent, write_csv
from sort_of_clevr.language import FORMS
from sort_of_clevr.pipeline import SPLIT_SIZES
from sort_of_clevr.questions import FAMILIES, SUBTYPES, decode
from sort_of_clevr.scenes import COLOURS

QUESTIONS_PER_FAMILY = 10
WORDINGS = {
    "shape": (
        "Which shape does the {} thing have?",
        "The {} one is what shape?",
        "Name the {} item's shape.",
    ),
    "left": (
        "Does the {} thing lie in the left half?",
        "Is the {} one left of the centre?",
        "{} on the left?",
    ),
    "top": ("Does the {} thing lie in the upper half?", "Is the {} one above the centre?", "{} at the top?"),
    "closest": (
        "Which shape lies nearest to the {} thing?",
        "The {} one's nearest neighbour is what shape?",
        "Name the shape of the item least far from the {} item.",
    ),
    "furthest": (
        "Which shape lies farthest from the {} thing?",
        "The {} one's most distant neighbour is what shape?",
        "Name the shape of the item least near to the {} item.",
    ),
    "count": (
        "How many things share the {} thing's shape?",
        "The {} one's shape appears how many times?",
        "Count the items that are shaped like the {} item.",
    ),
}


def rows(folder: Path, times: int) -> Iterator[list[str]]:
    """It saves each image on the way."""
    choose, colours, number = random.Random(0).choice, list(COLOURS), 0
    yield ["image", "question", "answer", "type", "split"]
    for split, size in SPLIT_SIZES.items():
        data = soc.dataset(
            split, scenes=times * size, augment=False, questions_per_family=QUESTIONS_PER_FAMILY
        )
        for inputs, answers in data.as_numpy_iterator():
            asked = decode(inputs["questions"])
            for pixels, *columns in zip(
                inputs["image"], asked.colour.numpy(), asked.subtype.numpy(), answers, strict=True
            ):
                Image.fromarray(pixels.astype("uint8")).save(folder / (name := f"images/{number}.png"))
                number += 1
                for colour, index, answer in zip(*columns, strict=True):
                    subtype = SUBTYPES[index]
                    family = next(each for each, members in FAMILIES.items() if subtype in members)
                    text = choose([FORMS[subtype], *WORDINGS[subtype]]).format(colours[colour])
                    yield [name, text, soc.ANSWERS[answer], family.replace("_", "-"), split]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, default=1, help="a multiple of the usual number of scenes")
    options = parser.parse_args()
    check_absent(options.folder)
    (options.folder / "images").mkdir(parents=True)
    write_csv(options.folder / "questions.csv", rows(options.folder, options.times))


if __name__ == "__main__":
    main()
