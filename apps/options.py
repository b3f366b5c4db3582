"""Options that several commands share. One that is left out is None, and the library's default applies."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from apps.runtime import new_run_folder

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .keras file.")]
RunFolder = Annotated[
    Path | None,
    Option(help="A new or empty folder, or an unfinished run to resume. By default, new under runs/."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change any setting, as in blocks=4,4. Repeatable."),
]
Hyperparameters = Annotated[
    Path | None,
    Option(help="A JSON file of settings, such as a search's best.json. Other options override it."),
]
ShowSettings = Annotated[
    bool, Option("--show-settings", help="Print every setting with its value, and stop.")
]

Seed = Annotated[int | None, Option(help="The random seed, for the data and the weights.")]
Epochs = Annotated[int | None, Option(help="The number of epochs.")]
BatchSize = Annotated[int | None, Option(help="The number of images in a training step.")]
LearningRate = Annotated[float | None, Option(help="The peak of the learning-rate schedule.")]
Precision = Annotated[
    Literal["float32", "mixed_bfloat16"] | None,
    Option(help="Mixed precision is faster on hardware with bfloat16."),
]

Preset = Annotated[
    Literal["quick", "best", "paper"] | None,
    Option(help="On a CPU, quick takes minutes, best under an hour, and paper days."),
]
TrainScenes = Annotated[int | None, Option(help="The number of training scenes.")]
Ternary = Annotated[bool | None, Option("--ternary", help="Add questions about two colours.")]
ImageSize = Annotated[int | None, Option(help="The height and width of an image, in pixels.")]
AnyImageSize = Annotated[
    str | None, Option(metavar="SIZE", help="In pixels: 224, or height x width as in 192x256.")
]
Weights = Annotated[
    str | None, Option(help="imagenet, a Hugging Face name, a file, or none to train from scratch.")
]
Resize = Annotated[
    Literal["pad", "squash", "crop"] | None,
    Option(help="How an image is fitted to the size. Only crop loses part of it."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print how the data is read, and stop.")]
DryRunJson = Annotated[bool, Option("--json", help="With --dry-run, print JSON.")]

Scaling = Annotated[
    Literal["imagenet", "unit", "none"] | None,
    Option(help="If the model does not scale pixels itself: preprocess_input, 0 to 1, or 0 to 255."),
]
Positive = Annotated[str | None, Option(help="For a model with one unit, the class that it says yes to.")]
Explain = Annotated[bool, Option("--explain", help="Draw a Grad-CAM heat map of the result.")]
ExplainFolder = Annotated[Path | None, Option(help="The folder for heat maps. By default, new under runs/.")]

PathColumn = Annotated[str | None, Option(metavar="NAME", help="In a CSV file, the column of paths or ids.")]
SplitColumn = Annotated[
    str | None, Option(metavar="NAME", help="In a CSV file, the column of splits, or none.")
]
GroupColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="In a CSV file, the patient or other group to keep together, or none."),
]
QuestionColumn = Annotated[str | None, Option(metavar="NAME", help="In a table, the column of questions.")]
AnswerColumn = Annotated[str | None, Option(metavar="NAME", help="In a table, the column of answers.")]
TypeColumn = Annotated[
    str | None, Option(metavar="NAME", help="In a table, the column of question types, or none.")
]
Uncertain = Annotated[
    Literal["ignore", "0", "1"] | None, Option(help="In a CSV file, what an uncertain label counts as.")
]
MultiLabel = Annotated[
    bool, Option("--multi-label", help="In a CSV file, an image may have several labels or none.")
]
LabelColumns = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="In a CSV file, the column of labels. Repeat it for columns of 0 and 1."),
]
LabelSeparator = Annotated[str | None, Option(help="In a CSV file, what stands between an image's labels.")]
ImageFolder = Annotated[
    Path | None, Option(help="For a CSV file, where its images are, if not below its folder.")
]

Distribute = Annotated[
    bool, Option("--distribute", help="Data parallelism: split each batch among all devices.")
]
Coordinator = Annotated[str | None, Option(metavar="HOST:PORT", help="On JAX, where process 0 listens.")]
Processes = Annotated[int | None, Option(help="The number of processes in a distributed job.")]
ProcessId = Annotated[int | None, Option(help="This process's number. Process 0 writes the files.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def refuse_given(options: Mapping[str, Any], names: Iterable[str], reason: str) -> None:
    for name in names:
        if options[name] not in (None, ()) and options[name] is not False:
            raise BadParameter(f"--{name.replace('_', '-')} {reason}.")


def explanation_folder(explain: bool, out: Path | None) -> Path | None:
    if out and not explain:
        raise BadParameter("--out is for the heat maps that --explain draws, or for classify a .csv file.")
    return (out or new_run_folder("explain")) if explain else None


def table_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Columns` that a command's options give."""
    names = {
        "label_column": "labels",
        "label_separator": "separator",
        **{f"{each}_column": each for each in ("path", "split", "group", "question", "answer", "type")},
    }
    names |= {name: name for name in ("image_folder", "uncertain", "multi_label")}
    return {field: options[option] for option, field in names.items() if options.get(option)}
