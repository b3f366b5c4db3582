"""Reading a labelled dataset from a tree of folders, in which hidden and system files are skipped."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.data.images import is_image
from keras_densenet.data.names import normalize_label, split_word, splits_of, words_of
from keras_densenet.errors import InputError

SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN"}
MASK_NAMES = r"(?:\w+[ _-])?(?:masks?|labels|annotations?|segmentations?|ground[ _-]?truths?|gt)"
IMAGE_NAMES = r"images?|imgs?"


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order of name, without hidden ones."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name not in SYSTEM_FOLDERS
    )


def images_in(
    folder: Path, notes: list[str] | None = None, _above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """The images in a folder and below it. A link to a folder above is not followed."""
    above = _above | {folder.resolve()}
    for entry in visible_entries(folder):
        if not entry.is_dir():
            if is_image(entry):
                yield entry
        elif not (entry.is_symlink() and any(each.is_relative_to(entry.resolve()) for each in above)):
            yield from images_in(entry, notes, above)
        elif notes is not None:
            notes.append(f"Left out {entry}, a link to a folder above it.")


def read_folders(source: Path) -> Dataset:
    root, notes = _inside_wrappers(source), list[str]()
    folders = _subfolders(root)
    names = _split_folders(folders)
    # Beside "bus" and "car", a folder "train" is a class.
    if len(names) < 2 and len(names) < len(folders):
        for folder in folders:
            if folder.name in names and len(_subfolders(folder)) > 1 and not _has_own_images(folder):
                raise InputError(
                    f"{folder} may be a split or a class. If it is the training split, "
                    "give that folder as the "
                    "data. If it is a class, move its images out of its subfolders."
                )
        return Dataset(source, _splits_inside_classes(root, _by_class(root, notes)), notes=notes)
    if not names:
        return Dataset(source, {"train": _by_class(root, notes)})

    splits: dict[str, list[Example]] = {}
    for folder in folders:
        split = names.get(folder.name)
        if split is None:
            notes.append(f"Left out {folder}, which is no split.")
        elif split in splits:
            raise InputError(
                f"{root} has two folders for the {split} split. Merge them, or remove {folder.name}."
            )
        elif split == "test" and not _subfolders(folder):
            notes.append(f"Left out {folder}, which has no class folders.")
        else:
            splits[split] = _by_class(_inside_wrappers(folder), notes)
    return Dataset(source, splits, notes=notes)


def _split_folders(folders: list[Path]) -> dict[str, str]:
    """The split that each folder stands for, also in names such as leaves_train and leaves_test."""
    words = {
        each.name: found[0] for each in folders if (found := list(filter(split_word, words_of(each.name))))
    }
    within = {name: splits_of(words.values())[word] for name, word in words.items()}
    has_classes = any(within.get(each.name) == "train" and _subfolders(each) for each in folders)
    exact = splits_of(each.name for each in folders)
    return within | exact if has_classes and len(set(within.values())) > 1 and len(exact) < 2 else exact


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _has_own_images(folder: Path) -> bool:
    return any(entry.is_file() and is_image(entry) for entry in visible_entries(folder))


def _inside_wrappers(folder: Path) -> Path:
    """Unpacking an archive often leaves a folder whose only content is another."""
    inner = _subfolders(folder)
    is_wrapper = (
        len(inner) == 1
        and not inner[0].is_symlink()
        and _subfolders(inner[0])
        and not _has_own_images(inner[0])
    )
    return (
        _inside_wrappers(inner[0])
        if is_wrapper and (not split_word(inner[0].name) or split_word(folder.name))
        else folder
    )


def _by_class(folder: Path, notes: list[str]) -> list[Example]:
    classes = {
        each: _without_masks(each, list(images_in(each, notes)), notes) for each in _subfolders(folder)
    }
    if not classes:
        raise InputError(f"{folder} has no subfolders. Put each class's images in a subfolder with its name.")
    if empty := [str(each) for each, images in classes.items() if not images]:
        raise InputError(
            f"No images are in {', '.join(empty)}. Each subfolder is a class: fill it or remove it."
        )
    kinds = [
        [each.name for each in classes if re.fullmatch(pattern, each.name, re.I)]
        for pattern in (IMAGE_NAMES, MASK_NAMES)
    ]
    if all(kinds):
        raise InputError(
            f"{folder} has {kinds[0][0]} and {kinds[1][0]}, which are no classes. Give a table of labels."
        )
    words = {tuple(words_of(each.name)) for each in classes}
    if len(classes) > 1 and len(words) == 1 and set(*words) & {"images", "imgs", "batch", "shard"}:
        raise InputError(
            f"The folders in {folder} seem to be parts of one set, and no classes. Give a table of labels."
        )
    if _has_own_images(folder):
        notes.append(f"Left out the images that lie directly in {folder}, since they have no class.")
    return [
        Example(image, (normalize_label(each.name),)) for each, images in classes.items() for image in images
    ]


def _without_masks(folder: Path, images: list[Path], notes: list[str]) -> list[Path]:
    """Segmentation masks lie in a folder of their own, or beside an image under its name and "_mask"."""
    stems = {image.with_suffix("") for image in images}

    def is_mask(image: Path) -> bool:
        named = re.fullmatch(r"(.+?)[ _.-](?:mask|seg|segmentation|gt)(?:_\d+)?", image.stem, re.I)
        inside = image.parts[len(folder.parts) : -1]
        return bool(named and image.with_name(named[1]) in stems) or any(
            re.fullmatch(MASK_NAMES, part, re.I) for part in inside
        )

    kept = [image for image in images if not is_mask(image)] or images
    if len(kept) < len(images):
        notes.append(f"Left out {len(images) - len(kept):,} masks in {folder}.")
    return kept


def _splits_inside_classes(root: Path, examples: list[Example]) -> dict[str, list[Example]]:
    """As in cat/train and cat/test. Without such folders, everything is for training."""
    inner = [list(filter(split_word, example.path.parts[len(root.parts) + 1 : -1])) for example in examples]
    names = splits_of(parts[0] for parts in inner if parts)
    if len(set(names.values())) < 2:
        return {"train": examples}
    splits = defaultdict(list)
    for example, parts in zip(examples, inner, strict=True):
        if not parts or parts[0] not in names:
            raise InputError(f"The classes in {root} have folders for splits, and {example.path} is in none.")
        splits[names[parts[0]]].append(example)
    return dict(splits)
