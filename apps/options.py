"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .keras file.")]
Preset = Annotated[
    Literal["quick", "best", "paper"] | None,
    Option(
        help="On a CPU, quick takes minutes, best under an hour, and the paper's model days.",
        show_default="quick",
    ),
]
RunFolder = Annotated[
    Path | None,
    Option(
        help="A new or empty folder, or that of an unfinished run to go on with.",
        show_default="new, under runs/",
    ),
]
Seed = Annotated[int, Option(help="Decides the scenes and every other random choice.")]
TrainScenes = Annotated[int | None, Option(help="The number of training scenes.")]
Ternary = Annotated[
    bool | None, Option("--ternary", help="Add questions about two colours. All are then 18 wide.")
]
ImageSize = Annotated[int | None, Option(help="A scene's side in pixels.", show_default="75")]
DataFile = Annotated[
    Path | None,
    Option(help="An .npz from `generate`, or the common generator's pickle.", show_default="generated"),
]
Precision = Annotated[
    Literal["float32", "mixed_bfloat16"] | None,
    Option(help="Mixed precision is faster on hardware with bfloat16.", show_default="float32"),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
