"""A Sort-of-CLEVR scene that is edited by clicks."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

import sort_of_clevr as soc
from keras_densenet import InputError
from sort_of_clevr.answers import answer_text
from sort_of_clevr.language import understand
from sort_of_clevr.questions import encode
from sort_of_clevr.scenes import COLOURS, RADIUS, random_scenes

SHOWN_SIDE = 450


@dataclass(frozen=True, eq=False)  # Gradio hashes it, to notice a new one.
class Board:
    centres: np.ndarray
    is_circle: np.ndarray
    size: int
    selected: int | None = None

    @classmethod
    def random(cls, size: int, seed: int) -> Board:
        scenes = random_scenes(1, np.array([seed, 0]), size)
        return cls(scenes.centres[0].numpy(), scenes.is_circle[0].numpy(), size)

    @property
    def zoom(self) -> int:
        return max(1, SHOWN_SIDE // self.size)

    def clicked(self, x: int, y: int) -> Board:
        """Select an object, change the selected one's shape, or move it. x and y are on `shown`."""
        spot = np.array([x, y]) // self.zoom
        distances = np.abs(self.centres - spot).max(axis=1)
        if distances[nearest := int(distances.argmin())] > RADIUS:
            return self if self.selected is None else self._moved(self.selected, spot)
        if nearest != self.selected:
            return replace(self, selected=nearest)
        return replace(self, is_circle=self.is_circle ^ (np.arange(len(distances)) == nearest))

    def _moved(self, index: int, spot: np.ndarray) -> Board:
        centres = self.centres.copy()
        centres[index] = spot.clip(RADIUS, self.size - RADIUS - 1)
        for other in np.flatnonzero(np.hypot(*(centres - centres[index]).T) < 2 * RADIUS):
            if other != index:
                raise InputError(f"That is too near the {list(COLOURS)[other]} object. Click further away.")
        return replace(self, centres=centres)

    def true_answer(self, question: str) -> str:
        asked = understand(question, ternary=True)
        index = soc.answer(self._scenes(), encode(asked, ternary=True)[None, None])[0, 0]
        return answer_text(int(index), asked.subtype)

    def pixels(self) -> Image.Image:
        """All that the model gets to see."""
        return Image.fromarray(soc.render(self._scenes())[0].numpy())

    def shown(self) -> Image.Image:
        """Enlarged, with a frame around the selected object."""
        image = self.pixels().resize((self.zoom * self.size,) * 2, Image.Resampling.NEAREST)
        if self.selected is not None:
            corners = self.zoom * (self.centres[self.selected] + [[-RADIUS - 1], [RADIUS + 2]])
            ImageDraw.Draw(image).rectangle(corners.ravel().tolist(), outline="black", width=2)
        return image

    def _scenes(self) -> soc.Scenes:
        return soc.Scenes(self.centres[None], self.is_circle[None], self.size)
