"""What is compared with what."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks.measure import Case


class Comparison(NamedTuple):
    label: str
    measure: str  # "step", "start", "peak", "growth", "size" or "command"
    ours: Case
    peer: Case | None
    other_peer: Case | None = None  # The better of the two counts.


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
    ours, peer = Case("ours", backend), Case("torchvision")
    yield Comparison("training step", "step", ours, peer, replace(peer, compiled=True))
    if backend == "torch":
        for label, change in (
            ("both held to AVX2", {"avx2": True}),
            ("beside a busy process", {"busy": True}),
            ("both in mixed_bfloat16", {"precision": "mixed_bfloat16"}),
        ):
            yield Comparison(label, "step", replace(ours, **change), replace(peer, **change))


def serving(backend: str) -> Iterator[Comparison]:
    if backend != "tensorflow":  # The ONNX file is the same from every backend.
        return
    ours = Case("ours", backend, "onnx", batch=1, steps=80)
    int8, peer = replace(ours, precision="int8"), replace(ours, library="torchvision")
    openvino = replace(peer, task="openvino")
    yield Comparison("float32, against ONNX Runtime", "step", ours, peer)
    yield Comparison("8 bits, against ONNX Runtime", "step", int8, peer)
    yield Comparison("8 bits, file size", "size", int8, peer)
    yield Comparison("8 bits, against OpenVINO", "step", int8, openvino)
    yield Comparison("8 bits, against OpenVINO in 8 bits", "step", int8, replace(openvino, precision="int8"))


def prediction(backend: str) -> Iterator[Comparison]:
    for batch, steps in ((1, 40), (32, 4)):
        yield against_stock(
            f"predict, batch {batch}", Case("ours", backend, "predict", batch=batch, steps=steps)
        )
    yield against_stock("classify, 32 JPEG files", Case("ours", backend, "classify", batch=32, steps=4))


def vqa(backend: str) -> Iterator[Comparison]:
    paper = Case("ours", backend, model="paper", size=75, batch=8, dilation_base=2)
    yield against_stock("the paper's model", paper)
    yield Comparison(
        "the paper's model; the peer is itself, undilated", "step", paper, replace(paper, dilation_base=1)
    )


def quick(backend: str) -> Iterator[Comparison]:
    case = Case("ours", backend, "command", "quick")
    yield Comparison("`keras-densenet train`", "command", case, replace(case, library="released"))


def variants(backend: str) -> Iterator[Comparison]:
    case = Case("ours", backend, steps=6)
    yield against_stock("DenseNet-169, 160 px, batch 8", replace(case, model="169", size=160, batch=8))
    yield against_stock("BC-100-12, 32 px, batch 64", replace(case, model="bc100", size=32, batch=64))
    yield against_stock("320 px, batch 2", replace(case, size=320, batch=2))
    yield against_stock("dropout 0.2, 128 px", replace(case, size=128, dropout=0.2))
    yield against_stock("frozen trunk", replace(case, frozen=True))


def depth(backend: str) -> Iterator[Comparison]:
    for layers in (12, 48):
        case = Case("ours", backend, model=f"block{layers}", size=32, batch=24, steps=0)
        yield Comparison(f"memory an image, {layers} layers", "growth", case, None)


def gpu(backend: str) -> Iterator[Comparison]:
    """Batches that fill a GPU."""
    for precision in ("float32", "mixed_bfloat16"):
        ours = Case("ours", backend, batch=64, precision=precision, steps=24)
        peer = replace(ours, library="torchvision", backend="torch")
        yield against_stock(f"{precision}, against keras.applications", ours)
        yield against_stock(f"{precision}, peak memory", ours, "peak")
        yield Comparison(
            f"{precision}, against torchvision", "step", ours, peer, replace(peer, compiled=True)
        )
    yield against_stock(
        "the paper's model",
        Case("ours", backend, model="paper", size=75, batch=32, dilation_base=2, steps=24),
    )


SECTIONS = {
    section.__name__: section
    for section in (
        training,
        applications,
        torchvision,
        serving,
        prediction,
        vqa,
        quick,
        variants,
        depth,
        gpu,
    )
}
