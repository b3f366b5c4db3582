"""Runs the comparisons, and prints Markdown tables."""

import argparse
import statistics
import sys
from dataclasses import replace

from benchmarks.comparisons import SECTIONS, Comparison
from benchmarks.measure import Case
from benchmarks.processes import run_together

BACKENDS = ("tensorflow", "jax", "torch")


def figures(cases: tuple[Case, ...], measure: str, torchvision_python: str) -> list[tuple[float, str]]:
    """Each case's value of a measure, and how it is printed."""
    if measure == "start":
        alone = [run_together((replace(case, steps=0),), torchvision_python)[0] for case in cases]
        return [(each["start_seconds"], f"{each['start_seconds']:.1f} s") for each in alone]
    results = run_together(cases, torchvision_python)
    if measure == "command":
        return [
            (each["seconds"], f"{each['seconds']:.1f} s, {each['relational']:.2%} relational")
            for each in results
        ]
    if measure == "step":
        times = [sorted(each["ms_per_image"]) for each in results]
        medians = zip(map(statistics.median, times), times, strict=True)
        return [(median, f"{median:.1f} ms ({each[0]:.1f}–{each[-1]:.1f})") for median, each in medians]
    if measure == "size":
        return [(each["file_bytes"], f"{each['file_bytes'] / 1e6:.1f} MB") for each in results]
    if measure == "peak":
        return [(each["peak_bytes"], f"{each['peak_bytes'] / 1e9:.2f} GB") for each in results]
    doubled = run_together(
        tuple(replace(case, batch=2 * case.batch, steps=0) for case in cases), torchvision_python
    )
    growths = [
        (more["peak_bytes"] - less["peak_bytes"]) / case.batch
        for case, less, more in zip(cases, results, doubled, strict=True)
    ]
    return [(growth, f"{growth / 1e6:.1f} MB") for growth in growths]


def row(comparison: Comparison, torchvision_python: str) -> str:
    label, measure, ours, peer, other_peer = comparison
    if peer is None:
        return f"| {label} | {ours.backend} | {figures((ours,), measure, torchvision_python)[0][1]} |  |  |"
    if other_peer:
        first, second = figures((peer, other_peer), measure, torchvision_python)
        print(f"{label}: the peer is the better of {first[1]} and {second[1]}", file=sys.stderr)
        peer = peer if first <= second else other_peer
    (our_value, our_text), (value, text) = figures((ours, peer), measure, torchvision_python)
    return f"| {label} | {ours.backend} | {our_text} | {text} | {value / our_value:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--sections", nargs="+", choices=SECTIONS, default=[name for name in SECTIONS if name != "gpu"]
    )
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--torchvision-python", default=".venv-torchvision/bin/python")
    options = parser.parse_args()
    for section in options.sections:
        print(f"\n### {section}\n\n| Measure | Backend | Ours | Peer | Peer ÷ ours |\n|---|---|---|---|---|")
        for backend in options.backends:
            for comparison in SECTIONS[section](backend):
                print(row(comparison, options.torchvision_python), flush=True)


if __name__ == "__main__":
    main()
