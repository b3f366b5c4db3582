"""A run's images.json: each image's split, labels and hash, so that the run knows its data again."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from keras_densenet.data.dataset import Dataset
from keras_densenet.data.scanning import FileInfo
from keras_densenet.data.splitting import with_validation
from keras_densenet.errors import InputError
from keras_densenet.training.folders import IMAGE_LIST, read_settings
from keras_densenet.utils.files import read_json

ImageList: TypeAlias = dict[str, list[Any]]

# The fraction of its images that an unfinished run may lose, as when unreadable ones are removed.
MAX_LOST = 0.1
# The split of an image that has been removed. Its entry stays, since the run's hash covers it.
REMOVED = "removed"


def image_list(dataset: Dataset, files: Mapping[Path, FileInfo]) -> ImageList:
    return {
        dataset.name_of(example.path): [
            split,
            list(example.labels),
            list(example.unknown),
            files[example.path].digest,
        ]
        for split, example in dataset.examples()
    }


def digest_of(images: ImageList) -> str:
    return hashlib.sha256(
        json.dumps({name: entry[1:] for name, entry in images.items()}, sort_keys=True).encode()
    ).hexdigest()


def format_1_digest(dataset: Dataset) -> str:
    """What release 0.1.0 stored in place of a list: a hash of names, sizes and labels."""
    digest = hashlib.sha256()
    for split, examples in sorted(dataset.splits.items()):
        for path, labels, *_ in examples:
            digest.update(json.dumps([split, path.name, path.stat().st_size, labels]).encode())
    return digest.hexdigest()


def first_change(stored: ImageList, current: ImageList, may_lose: bool) -> str | None:
    """How the images differ from a run's, other than in their automatic split, in words."""
    for name, entry in current.items():
        if name not in stored or stored[name][0] == REMOVED:
            return f"{name} is new"
        if entry[0] != stored[name][0] and "test" in (entry[0], stored[name][0]):
            return f"{name} is in another split"
        if entry[1:] != stored[name][1:]:
            return f"the {'content' if entry[-1] != stored[name][-1] else 'labels'} of {name} changed"
    lost = sorted(name for name in stored.keys() - current.keys() if stored[name][0] != REMOVED)
    return f"{lost[0]} is gone" if len(lost) > may_lose * max(1, MAX_LOST * len(stored)) else None


def with_splits(dataset: Dataset, stored: ImageList) -> Dataset:
    """The examples that a run had, each in the split that it had there."""
    splits = defaultdict(list)
    for _, example in dataset.examples():
        if (entry := stored.get(dataset.name_of(example.path))) and entry[0] != REMOVED:
            splits[entry[0]].append(example)
    return replace(dataset, splits=dict(splits))


def with_splits_of_run(dataset: Dataset, folder: Path) -> Dataset | None:
    """The dataset as a `finetune` run split it. None if the folder has no run, or one on other images."""
    if (folder / IMAGE_LIST).is_file():
        own = with_splits(dataset, read_json(folder / IMAGE_LIST))
        return own if len(list(own.examples())) == len(list(dataset.examples())) else None
    with contextlib.suppress(InputError):
        stored = read_settings(folder, "finetune")
        own = format_1_split(dataset, stored["validation_share"], stored["seed"])
        return own if format_1_digest(own) == stored["data_sha256"] else None
    return None


def format_1_split(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Release 0.1.0 knew nothing of groups or copies."""
    splits = {
        name: [example._replace(groups=()) for example in each] for name, each in dataset.splits.items()
    }
    return with_validation(replace(dataset, splits=splits), fraction, seed, {})
