"""What a search leaves for people and for `train`: best.json, trials.csv, a plot and the model."""

import csv
import shutil
from pathlib import Path
from typing import Any, TypeAlias

import sort_of_clevr as soc
from keras_densenet.errors import InputError
from keras_densenet.training import provenance
from keras_densenet.utils.files import atomically, load_model, read_json, write_json
from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike
from sort_of_clevr.runs import SCORES
from tuning.settings import Search, trial_folder
from tuning.space import HYPERPARAMETERS

Result: TypeAlias = dict[str, Any]

COLUMNS = (
    "trial",
    "status",
    *HYPERPARAMETERS,
    "epochs",
    "promoted_from",
    *(f"val_{name}" for name in SCORES),
    "parameters",
    "seconds",
    "error",
)


def read_result(folder: Path, trial_id: str) -> Result:
    return read_json(trial_folder(folder, trial_id) / "result.json")


def read_results(folder: PathLike) -> list[Result]:
    """Every finished trial of a search, in the order in which they started."""
    return sorted(
        map(read_json, Path(folder).glob("trials/*/result.json")), key=lambda result: result["trial"]
    )


def ranked(results: list[Result]) -> list[Result]:
    """The trials that did not fail, best first; among equals, the smallest model."""
    scored = [result for result in results if "error" not in result]
    return sorted(scored, key=lambda result: (-result["validation"]["relational"], result["parameters"]))


def read_best(path: PathLike) -> dict[str, Any]:
    """The preset and the hyperparameters in a best.json, as arguments for `sort_of_clevr.recipe`."""
    best = read_json(path)
    if not isinstance(best, dict) or not best.keys() >= set(HYPERPARAMETERS):
        raise InputError(f"{path} must hold {', '.join(HYPERPARAMETERS)}, as the best.json from `tune` does.")
    return {name: best[name] for name in ("preset", *HYPERPARAMETERS) if name in best}


def trials_reported(folder: Path) -> int:
    """How many trials the folder's best.json was chosen from."""
    if not (path := folder / "best.json").exists():
        return 0
    best = read_json(path)
    if not isinstance(best, dict) or not best.keys() >= {"trial", "trials", "validation", "test"}:
        raise InputError(f"{path} is not as the search wrote it. Move it away, and it is written again.")
    return best["trials"]


def write_all(folder: Path, search: Search, results: list[Result]) -> None:
    winner = ranked(results)[0]
    write_table(folder, results)
    _plot(folder / "hyperparameters.png", search, ranked(results))
    with atomically(folder / "model.keras") as draft:
        shutil.copyfile(trial_folder(folder, winner["trial"]) / "model.keras", draft)
    # The only look at the test split. best.json goes last, so it marks a finished report.
    test = soc.evaluate(load_model(folder / "model.keras"), search.recipe.split("test").epoch(0))
    kept = {name: winner[name] for name in (*HYPERPARAMETERS, "trial", "epochs", "parameters", "validation")}
    write_json(
        folder / "best.json",
        {"preset": search.recipe.preset, **kept, "test": test, "trials": len(results), **provenance()},
    )


def write_table(folder: Path, results: list[Result]) -> None:
    with atomically(folder / "trials.csv") as draft, draft.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
        table.writeheader()
        for result in results:
            row = result | {
                f"val_{name}": round(score, 5) for name, score in result.get("validation", {}).items()
            }
            row |= {
                "status": "failed" if "error" in result else "completed",
                "seconds": round(result["seconds"], 1),
            }
            if result.get("error", "").startswith(tuple("=+-@")):
                row["error"] = "'" + result["error"]  # A spreadsheet would take it for a formula.
            table.writerow(row)


def _plot(path: Path, search: Search, results: list[Result]) -> None:
    budgets = sorted({result["epochs"] for result in results}, reverse=True)
    with figure_at(path, 11, 3.8) as figure:
        panels = figure.subplots(1, len(HYPERPARAMETERS), sharey=True)
        for axes, (name, candidates) in zip(panels, search.space.candidates().items(), strict=True):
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
                places = [candidates.index(result[name]) for result in group]
                axes.scatter(
                    places,
                    [100 * result["validation"]["relational"] for result in group],
                    label=label,
                    **style,
                )
            axes.set_xticks(range(len(candidates)), map(str, candidates))
            axes.set(xlabel=name.replace("_", " "), xlim=(-0.5, len(candidates) - 0.5))
        panels[0].set_ylabel("relational validation accuracy, %")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
