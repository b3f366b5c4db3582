"""What is compared with what."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks.measure import Case


class Comparison(NamedTuple):
    label: str
    measure: str  # "step", "start", "peak" or "growth"
    ours: Case
    peer: Case | None


def against_stock(label: str, ours: Case, measure: str = "step") -> Comparison:
    return Comparison(label, measure, ours, replace(ours, library="stock"))


def training(backend: str) -> Iterator[Comparison]:
    case = Case("ours", backend)
    yield against_stock("training step", case)
    yield against_stock("build and first step", case, "start")
    yield against_stock("peak memory", case, "peak")
    yield against_stock("memory an image", case, "growth")


def applications(backend: str) -> Iterator[Comparison]:
    case = Case("drop-in", backend)
    yield against_stock("training step", case)
    yield against_stock("peak memory", case, "peak")


def torchvision(backend: str) -> Iterator[Comparison]:
    # bfloat16 is emulated on JAX's CPU, and the ONNX file is the same from every backend.
    for precision in ("float32",) if backend == "jax" else ("float32", "mixed_bfloat16"):
        peer = Case("torchvision", precision=precision)
        yield Comparison(
            f"training step, {precision}", "step", Case("ours", backend, precision=precision), peer
        )
    if backend == "tensorflow":
        case = Case("ours", backend, "onnx", batch=1, steps=30)
        yield Comparison("ONNX Runtime, batch 1", "step", case, replace(case, library="torchvision"))


def prediction(backend: str) -> Iterator[Comparison]:
    for batch, steps in ((1, 30), (32, 3)):
        yield against_stock(
            f"predict, batch {batch}", Case("ours", backend, "predict", batch=batch, steps=steps)
        )


def vqa(backend: str) -> Iterator[Comparison]:
    paper = Case("ours", backend, model="paper", size=75, batch=8, dilation_base=2, steps=6)
    yield against_stock("the paper's model", paper)
    yield Comparison(
        "the paper's model; the peer is itself, undilated", "step", paper, replace(paper, dilation_base=1)
    )
    quick = replace(paper, model="quick", batch=16, steps=60)
    yield Comparison("`quick`; the peer is itself, undilated", "step", quick, replace(quick, dilation_base=1))


def variants(backend: str) -> Iterator[Comparison]:
    case = Case("ours", backend, steps=3)
    yield against_stock("DenseNet-169, 160 px, batch 8", replace(case, model="169", size=160, batch=8))
    yield against_stock("BC-100-12, 32 px, batch 64", replace(case, model="bc100", size=32, batch=64))
    yield against_stock("320 px, batch 2", replace(case, size=320, batch=2))
    yield against_stock("dropout 0.2, 128 px", replace(case, size=128, dropout=0.2))
    yield against_stock("frozen trunk", replace(case, frozen=True))


def depth(backend: str) -> Iterator[Comparison]:
    for layers in (12, 24, 48, 96):
        case = Case("ours", backend, model=f"block{layers}", size=32, batch=24, steps=0)
        yield Comparison(f"memory an image, {layers} layers", "growth", case, None)


SECTIONS = {
    section.__name__: section
    for section in (training, applications, torchvision, prediction, vqa, variants, depth)
}
