"""A protocol's results beside the paper's table, as JSON, Markdown and a plot."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np

from keras_densenet.utils.files import atomically, write_json
from keras_densenet.utils.plots import figure_at
from sort_of_clevr.paper.protocols import Protocol

SCORES = ("non_relational", "relational", "combined")
# Table 1 of Antoniou et al.: the mean and standard deviation of each score, in percent.
PAPER = {
    "cnn-mlp": ((98.2, 0.4), (65.4, 1.1), (81.7, 0.5)),
    "cnn-rn": ((99.7, 0.1), (87.7, 5.1), (93.6, 2.6)),
    "densenet": ((87.3, 15.7), (66.7, 3.5), (76.9, 7.0)),
    "dilated-densenet": ((99.2, 0.1), (83.7, 2.3), (91.3, 1.2)),
}
OUR_CHOICES = (
    "In every protocol, the test asks all 36 questions of each scene, an object is never its own closest, "
    "and the settings that the paper leaves open are ours: the stem, the pooling, where the question joins, "
    "the widths of the MLP and the baselines, the normalisation of the relation network's sum, "
    "and the batch size."
)


def write_comparison(folder: Path, protocol: Protocol, runs: list[dict[str, Any]]) -> None:
    """`runs` holds each run's metrics.json."""
    results = {
        "protocol": protocol.name,
        "seeds": protocol.seeds,
        "models": {
            model: _summary(model, [run for run in runs if run["settings"]["model"] == model])
            for model in protocol.models
        },
        "departures": {
            name: {"here": here, "paper": paper} for name, (here, paper) in protocol.departures().items()
        },
        "backends": sorted({run["backend"] for run in runs}),
    }
    with atomically(folder / "results.md") as temporary:
        temporary.write_text(markdown(results), encoding="utf-8")
    _plot(folder / "results.png", results)
    write_json(folder / "results.json", results)  # Last, so that it marks a finished comparison.


def _summary(model: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    def spread(values: list[float]) -> dict[str, Any]:
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return {"mean": statistics.mean(values), "std": deviation, "runs": values}

    return {
        "test": {name: spread([run["test"][name] for run in runs]) for name in runs[0]["test"]},
        "paper": {
            name: {"mean": round(mean / 100, 3), "std": round(deviation / 100, 3)}
            for name, (mean, deviation) in zip(SCORES, PAPER[model], strict=True)
        },
        "parameters": runs[0]["parameters"],
        "training_seconds": statistics.mean(run["training_seconds"] for run in runs),
    }


def percent(score: dict[str, Any]) -> str:
    return f"{100 * score['mean']:.1f}" + ("" if score["std"] is None else f" ± {100 * score['std']:.1f}")


def markdown(results: dict[str, Any]) -> str:
    lines = [
        f"Test accuracy in percent under the `{results['protocol']}` protocol: the mean ± the sample "
        f"standard deviation over {results['seeds']} seeds. The paper's figures are in brackets.",
        "",
        "| Model | Non-relational | Relational | Combined | Parameters | Training time a run |",
        "|---|---|---|---|---|---|",
    ]
    for model, row in results["models"].items():
        scores = " | ".join(
            f"{percent(row['test'][name])} ({percent(row['paper'][name])})" for name in SCORES
        )
        lines.append(
            f"| `{model}` | {scores} | {row['parameters']:,} | {row['training_seconds'] / 60:.1f} min |"
        )
    lines += ["", OUR_CHOICES]
    if results["departures"]:
        lines += ["", "| Departure | Here | The `paper` protocol |", "|---|---|---|"]
        lines += [
            f"| `{name}` | {pair['here']} | {pair['paper']} |" for name, pair in results["departures"].items()
        ]
    return "\n".join(lines) + "\n"


def _plot(path: Path, results: dict[str, Any]) -> None:
    rows, places = results["models"].values(), np.arange(len(results["models"]))
    with figure_at(path, 11, 1.4 + 0.55 * len(places)) as figure:
        panels = figure.subplots(1, len(SCORES), sharey=True, sharex=True)
        for axes, name in zip(panels, SCORES, strict=True):
            for source, label, colour, offset in (
                ("test", f"{results['protocol']} protocol", "C0", -0.13),
                ("paper", "the paper", "0.55", 0.13),
            ):
                means, deviations = (
                    [100 * (row[source][name][key] or 0) for row in rows] for key in ("mean", "std")
                )
                axes.errorbar(
                    means, places + offset, xerr=deviations, fmt="o", capsize=3, color=colour, label=label
                )
            axes.set(xlabel=f"{name.replace('_', '-')} test accuracy, %", ylim=(len(places) - 0.5, -0.5))
            axes.grid(axis="x", color="0.9")
        panels[0].set_yticks(places, results["models"])
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
