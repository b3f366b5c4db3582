"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from apps.runtime import new_run_folder

TABLE = "Reading a CSV file"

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
Explain = Annotated[bool, Option("--explain", help="Draw what speaks for the result, by Grad-CAM.")]
ExplainFolder = Annotated[
    Path | None, Option(help="The folder for --explain's pictures.", show_default="new, under runs/")
]
LabelColumns = Annotated[
    list[str] | None,
    Option(help="The column of labels. Repeat it for columns of 0 and 1.", rich_help_panel=TABLE),
]
LabelSeparator = Annotated[
    str | None, Option(help="Between an image's labels.", show_default="| or ;", rich_help_panel=TABLE)
]
ImageFolder = Annotated[
    Path | None,
    Option(help="Where relative paths start.", show_default="the file's folder", rich_help_panel=TABLE),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def explanation_folder(explain: bool, out: Path | None) -> Path | None:
    if out and not explain:
        raise BadParameter("--out is for the pictures that --explain draws.")
    return (out or new_run_folder("explain")) if explain else None
