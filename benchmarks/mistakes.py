"""Where the shipped model is wrong about the closest and the furthest object."""

import argparse

import keras
import numpy as np

import sort_of_clevr as soc
from sort_of_clevr.pipeline import GeneratedSplit
from sort_of_clevr.questions import SUBTYPES
from sort_of_clevr.scenes import COLOURS, OBJECTS, SHAPES


def mistakes(model: keras.Model, split: str, scenes: int) -> dict[str, tuple[int, int]]:
    """For each kind of such question: how many are asked, and how many answers are wrong.

    The margin is by how many pixels the right object beats the best one of the other shape.
    """
    data = GeneratedSplit(split, scenes, scenes=scenes, augment=False)
    images, questions, truth = map(np.asarray, data.examples(np.arange(scenes), None, np.arange(scenes)))
    answers = model.predict({"image": images, "questions": questions}, batch_size=25, verbose=0).argmax(-1)
    centres, is_circle = np.asarray(data.scenes.centres), np.asarray(data.scenes.is_circle)
    visible = np.stack([(images == colour).all(axis=-1).sum(axis=(1, 2)) for colour in COLOURS.values()], 1)
    covered = visible < SHAPES.sum(axis=(1, 2))[is_circle.astype(int)]
    distances = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1)
    margins, hidden, wrong = [], [], []
    for subtype, sign in (("closest", 1), ("furthest", -1)):
        ranks = np.where(np.eye(OBJECTS, dtype=bool), np.inf, sign * distances)
        right = ranks.argmin(axis=-1)
        other_shape = is_circle[:, None] != np.take_along_axis(is_circle, right, axis=1)[..., None]
        margins.append(np.where(other_shape, ranks, np.inf).min(axis=-1) - ranks.min(axis=-1))
        hidden.append(covered | np.take_along_axis(covered, right, axis=1))
        wrong.append(np.split(answers != truth, 6, axis=1)[SUBTYPES.index(subtype)])
    margin, is_hidden, is_wrong = map(np.concatenate, (margins, hidden, wrong))
    kinds = {
        "An exact tie": margin == 0,
        "A margin under 1 pixel": (margin > 0) & (margin < 1),
        "A margin of 1 to 2 pixels": (margin >= 1) & (margin < 2),
        "A larger margin, and the subject or the answer partly hidden": (margin >= 2) & is_hidden,
        "A larger margin, and both whole": (margin >= 2) & ~is_hidden,
    }
    return {name: (int(kind.sum()), int(is_wrong[kind].sum())) for name, kind in kinds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mistakes", description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--scenes", type=int, default=2000)
    options = parser.parse_args()
    print("| Closest or furthest, with | Questions | Wrong |\n|---|---|---|")
    for name, (asked, wrong) in mistakes(soc.pretrained_model(), options.split, options.scenes).items():
        print(f"| {name} | {asked:,} | {wrong:,} |")


if __name__ == "__main__":
    main()
