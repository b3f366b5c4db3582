"""Measures torchvision's DenseNet-121, channels-last. It runs in an environment that has no Keras."""

import tempfile
from pathlib import Path

import torch
import torchvision

from benchmarks.measure import Case, Clock, read_case


def time_openvino(clock: Clock, path: Path, images: object) -> None:
    """In the precision that OpenVINO chooses for the processor, or in 8 bits by NNCF."""
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if clock.case.precision == "int8":
        model = nncf.quantize(model, nncf.Dataset([images]), subset_size=1)
    request = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    clock.time_calls(lambda: request.infer([images]))


def main(case: Case) -> None:
    device = "cuda" if torch.cuda.is_available() and case.task == "train" else "cpu"
    torch.backends.cudnn.benchmark = True
    clock = Clock(case)
    model = torchvision.models.densenet121()
    images = torch.rand(case.batch, 3, case.size, case.size)
    if case.task in ("onnx", "openvino"):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            torch.onnx.export(model.eval(), (images,), path, dynamo=False)
            if case.task == "onnx":
                clock.time_onnx(path, images.numpy())
            else:
                time_openvino(clock, path, images.numpy())
        return clock.report()

    model, images = (each.to(device, memory_format=torch.channels_last) for each in (model, images))
    labels = torch.randint(10, (case.batch,), device=device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    forward = torch.compile(model) if case.compiled else model

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=case.precision == "mixed_bfloat16"):
            loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    clock.time_calls(step)
    return clock.report(torch.cuda.max_memory_allocated() if device == "cuda" else 0)


if __name__ == "__main__":
    main(read_case())
