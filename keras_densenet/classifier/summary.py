"""How a dataset was read, for the user to check before it trains."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_densenet.data.bit_depth import PixelRange
from keras_densenet.data.dataset import SPLITS, Dataset
from keras_densenet.data.scanning import FileInfo


def summarize(
    dataset: Dataset, files: Mapping[Path, FileInfo], pixel_range: PixelRange | None
) -> dict[str, Any]:
    counts = {
        split: Counter(label for each in examples for label in each.labels)
        for split, examples in dataset.splits.items()
    }
    splits = [split for split in SPLITS if split in counts]
    groups = {group for _, example in dataset.examples() for group in example.groups}
    notes = list(dataset.notes)
    lone = {name for name in dataset.classes if sum(each[name] for each in counts.values()) == 1}
    for _, example in dataset.examples():
        if len(lone) <= 5:
            notes += [
                f"The class {name!r} has one image: {example.path}." for name in lone & set(example.labels)
            ]
    if len(lone) > 5:
        notes.append(f"{len(lone):,} classes have one image each, and so none for validation.")
    if pixel_range:
        limit = pixel_range[0] + (pixel_range[1] - pixel_range[0]) / 16
        if dark := [path for path, info in files.items() if info.extremes and info.extremes[1] < limit]:
            notes.append(
                f"{len(dark):,} images are nearly black in the dataset's pixel range, such as {dark[0]}."
            )
    return {
        "classes": dataset.classes,
        "multi_label": dataset.multi_label,
        "images": len(files),
        "splits": {split: len(dataset.splits[split]) for split in splits},
        "class_counts": {name: {split: counts[split][name] for split in splits} for name in dataset.classes},
        "columns": dataset.columns,
        "groups": len(groups),
        "pixel_range": [pixel_range[0], pixel_range[1] - 1] if pixel_range else [0, 255],
        "notes": notes,
    }
