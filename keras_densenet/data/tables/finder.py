"""From a table's cell to the image file that it names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from keras_densenet.data.folders import images_in
from keras_densenet.data.images import is_image
from keras_densenet.data.names import split_word


def _key(text: str) -> str:
    """Equal for names that differ only in letter case, or in how an accent is stored."""
    return unicodedata.normalize("NFC", text).casefold()


class FileFinder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A published table's paths often start with its own folder's name.
        self._starts = (
            folder,
            Path(os.path.normpath(folder / "..")),
            Path(os.path.normpath(folder / "../..")),
        )

    def by_path(self, cell: str) -> list[Path]:
        """The file whose path the cell is, if there is one."""
        name = cell.replace("\\", "/")
        own = self.folder.resolve().parts[-2:] if "/" in name else ()
        starts = [
            start
            for depth, start in enumerate(self._starts)
            if depth == 0 or name.startswith("/".join(own[-depth:]) + "/")
        ]
        return [path for start in starts if os.path.isfile(path := start / name) and is_image(path)][:1]  # noqa: PTH113

    def by_name(self, cell: str) -> list[Path]:
        """`by_path`, or else all images whose path, with or without its suffix, ends with the cell."""
        if found := self.by_path(cell):
            return found
        *folders, name = _key(cell).replace("\\", "/").removeprefix("./").split("/")
        found = self._index.get(name, [])
        return [
            path
            for path in found
            if not folders or list(map(_key, path.parts[-1 - len(folders) : -1])) == folders
        ]

    def choose(self, cell: str, found: list[Path], other_cells: Iterable[str]) -> Path:
        """The one file for a row, of those `found`. Another cell or the table's name may name its folder."""
        if len(found) > 1:
            hints = {split_word(each) or _key(each) for each in other_cells}
            matches = [
                sum(
                    (split_word(part) or _key(part)) in hints
                    for part in path.parts[len(self.folder.parts) : -1]
                )
                for path in found
            ]
            found = [path for path, count in zip(found, matches, strict=True) if count == max(matches)]
        if len(found) > 1:
            raise ValueError(
                f"{cell!r} may be {found[0]} or {found[1]}. Give --image-folder, or fuller paths"
            )
        return found[0] if found else self.folder / cell.replace("\\", "/")

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in images_in(self.folder) if self.folder.is_dir() else ():
            for key in {_key(path.name), _key(path.stem)}:
                index[key].append(path)
        return dict(index)
