"""A search's results: best.json, trials.csv, a plot and the winner's model."""

import json
import shutil
from pathlib import Path
from typing import Any

from keras_densenet.errors import InputError
from keras_densenet.training.runner import provenance
from keras_densenet.utils.files import atomically, load_model, read_json, write_csv, write_json
from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike
from tuning.hypermodel import TaskHyperModel
from tuning.space import Range
from tuning.trial import trial_folder

type Result = dict[str, Any]


def read_trials(folder: PathLike) -> list[Result]:
    """Every finished trial of a search, in the order in which they started."""
    return sorted(
        map(read_json, Path(folder).glob("trials/*/result.json")), key=lambda result: result["trial"]
    )


def ranked(results: list[Result], score: str) -> list[Result]:
    """The trials that did not fail, best first; among equals, the smallest model."""
    scored = [result for result in results if "error" not in result]
    return sorted(scored, key=lambda result: (-result["validation"][score], result["parameters"]))


def trials_reported(folder: Path) -> int:
    """How many trials the folder's best.json was chosen from."""
    if not (path := folder / "best.json").exists():
        return 0
    best = read_json(path)
    if not isinstance(best, dict) or not best.keys() >= {"trial", "trials", "validation", "test"}:
        raise InputError(f"{path} is not as the search wrote it. Move it away, and it is written again.")
    return best["trials"]


def write_all(folder: Path, hypermodel: TaskHyperModel, results: list[Result]) -> None:
    task, leaders = hypermodel.task, ranked(results, hypermodel.task.score)
    write_table(folder, hypermodel, results)
    _plot(folder / "hyperparameters.png", hypermodel, leaders)
    with atomically(folder / "model.keras") as temporary:
        shutil.copyfile(trial_folder(folder, leaders[0]["trial"]) / "model.keras", temporary)
    # The only look at the test split. best.json goes last, so it marks a finished report.
    test = task.report(load_model(folder / "model.keras"), folder).get("test")
    names = (*hypermodel.space.candidates(), "trial", "epochs", "parameters", "validation")
    best = task.hyperparameters() | {name: leaders[0][name] for name in names}
    write_json(folder / "best.json", best | {"test": test, "trials": len(results), **provenance()})


def write_table(folder: Path, hypermodel: TaskHyperModel, results: list[Result]) -> None:
    scores = dict.fromkeys(f"val_{name}" for result in results for name in result.get("validation", ()))
    searched = hypermodel.space.candidates()
    columns = (
        "trial",
        "status",
        *searched,
        "epochs",
        "promoted_from",
        *scores,
        "parameters",
        "seconds",
        "error",
    )

    def row(result: Result) -> list[object]:
        cells = result | {
            f"val_{name}": round(score, 5) for name, score in result.get("validation", {}).items()
        }
        cells |= {
            "status": "failed" if "error" in result else "completed",
            "seconds": round(result["seconds"], 1),
        }
        return [cells.get(name) for name in columns]

    write_csv(folder / "trials.csv", [columns, *map(row, results)])


def _plot(path: Path, hypermodel: TaskHyperModel, results: list[Result]) -> None:
    space, score = hypermodel.space.candidates(), hypermodel.task.score
    budgets = sorted({result["epochs"] for result in results}, reverse=True)
    with figure_at(path, 11, 3.8) as figure:
        panels = figure.subplots(1, len(space), sharey=True, squeeze=False)[0]
        for axes, (name, candidates) in zip(panels, space.items(), strict=True):
            names = [] if isinstance(candidates, Range) else list(map(json.dumps, candidates))
            groups: list[tuple[str, list[Result], dict[str, Any]]] = [
                (
                    f"{epochs} epoch{'s' * (epochs > 1)}",
                    [r for r in results if r["epochs"] == epochs],
                    {"alpha": 0.7},
                )
                for epochs in budgets
            ]
            ring = {"s": 160, "facecolors": "none", "edgecolors": "black"}
            for label, group, style in (*groups, ("winner", results[:1], ring)):
                values = [result[name] for result in group]
                places = (
                    values
                    if isinstance(candidates, Range)
                    else [names.index(json.dumps(each)) for each in values]
                )
                axes.scatter(
                    places, [100 * result["validation"][score] for result in group], label=label, **style
                )
            axes.set_xlabel(name.replace("_", " "))
            if names:
                axes.set(
                    xticks=range(len(names)),
                    xticklabels=list(map(str, candidates)),
                    xlim=(-0.5, len(names) - 0.5),
                )
            elif candidates.is_logarithmic:
                axes.set(xscale="log", xlim=(candidates.low / 1.3, candidates.high * 1.3))
                axes.xaxis.set_major_formatter("{x:g}")  # The default needs math text, which is off.
                axes.xaxis.set_minor_formatter("")
        panels[0].set_ylabel(f"validation score ({score.replace('_', ' ')}), %")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
