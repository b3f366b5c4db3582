"""Figures that are drawn without a display and saved atomically."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from keras_densenet.utils.files import atomically
from keras_densenet.utils.types import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def figure_at(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield an empty figure of a size in inches, and save it afterwards."""
    import matplotlib  # Slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

    # A class's name is text, whatever $ signs it has or letters the font lacks.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        with atomically(path) as temporary:
            figure.savefig(temporary)


def draw_curves(
    path: PathLike, history: Sequence[dict[str, Any]], accuracies: Sequence[str], best: int
) -> None:
    """Loss and accuracies by epoch, on training and validation data, with the best epoch marked."""
    epochs = [epoch["epoch"] for epoch in history]
    with figure_at(path, 10, 4) as figure:
        for axes, title, names in zip(
            figure.subplots(1, 2), ("Loss", "Score"), (["loss"], accuracies), strict=True
        ):
            for index, name in enumerate(names):
                for prefix, data, style in (("", "training", ".--"), ("val_", "validation", ".-")):
                    if prefix + name not in history[0]:  # Some scores need the whole split at once.
                        continue
                    values = [epoch[prefix + name] for epoch in history]
                    axes.plot(
                        epochs, values, style, color=f"C{index}", label=f"{name.replace('_', ' ')}, {data}"
                    )
            axes.axvline(best, color="0.8", zorder=0, label="best epoch")
            axes.set(title=title, xlabel="epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.legend()
