"""One pass over all of a dataset's files, for what no single file can say."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_densenet.data.bit_depth import DeepImage, range_for
from keras_densenet.data.images import decode, may_be_deep
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.errors import InputError, as_list
from keras_densenet.utils.prefetch import prefetch_map
from keras_densenet.utils.types import PathLike

DIGEST_LENGTH = 32


class FileInfo(NamedTuple):
    """Hashes of a file's bytes and of its picture, and its extremes if it has more than 8 bits.

    A picture of one colour has no hash. It has nothing to leak, and unrelated blank frames are equal.
    """

    digest: str
    picture: str | None
    extremes: tuple[float, float] | None


def scan_files(paths: Sequence[Path], needed_side: int) -> dict[Path, FileInfo]:
    """Decode every file before training, so that none can stop a run after an hour."""

    def scan(path: Path) -> FileInfo | InputError:
        try:
            image = decode(path, needed_side)
        except InputError as error:
            return error
        values = image.values if isinstance(image, DeepImage) else np.asarray(image)
        is_blank = (values[0] == values[0, 0]).all() and (values == values[0]).all()
        picture = None if is_blank else f"{values.shape}{_digest(values.tobytes())}"
        return FileInfo(
            file_digest(path), picture, image.extremes() if isinstance(image, DeepImage) else None
        )

    results = dict(zip(paths, prefetch_map(scan, paths, ahead=64), strict=True))
    raise_unreadable([str(each) for each in results.values() if isinstance(each, InputError)])
    return {path: each for path, each in results.items() if isinstance(each, FileInfo)}


def file_digest(path: Path) -> str:
    return _digest(path.read_bytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def with_pixel_range(spec: ImageSpec, paths: Sequence[PathLike]) -> ImageSpec:
    """If the model has no range for 16-bit files, give it one that all of these files share."""

    def extremes(path: PathLike) -> tuple[float, float] | None:
        with contextlib.suppress(InputError):
            if may_be_deep(path) and isinstance(image := decode(path), DeepImage):
                return image.extremes()
        return None

    if spec.pixel_range:
        return spec
    return replace(spec, pixel_range=range_for(filter(None, prefetch_map(extremes, paths, ahead=64))))


def raise_unreadable(faults: Sequence[str]) -> None:
    if faults:
        which = "this image" if len(faults) == 1 else f"these {len(faults):,} images"
        raise InputError(f"Repair or remove {which}:{as_list(faults)}")
