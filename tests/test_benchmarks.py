"""The benchmarks run, at sizes too small to time."""

import re
import sys
from dataclasses import replace

import keras
import pytest

from benchmarks.__main__ import row
from benchmarks.comparisons import SECTIONS, against_stock
from benchmarks.measure import Case
from benchmarks.processes import run_together

pytestmark = pytest.mark.slow
TINY = Case("ours", keras.backend.backend(), model="block2", size=16, batch=2, steps=2)


@pytest.mark.parametrize("task", ["train", "predict", "classify"])
def test_a_comparison_prints_both_sides_and_their_ratio(task):
    cells = (
        row(against_stock("tiny", replace(TINY, task=task, size=32)), sys.executable).strip("| ").split(" | ")
    )
    assert cells[:2] == ["tiny", TINY.backend] and " ms (" in cells[2] and " ms (" in cells[3]
    assert float(cells[4]) > 0


@pytest.mark.once
def test_every_case_names_a_model_that_builds_and_takes_its_batch():
    from benchmarks.keras_case import random_batch
    from benchmarks.keras_models import build

    comparisons = [each for section in SECTIONS.values() for each in section("tensorflow")]
    cases = [
        case
        for each in comparisons
        for case in (each.ours, each.peer)
        if case and case.library not in ("torchvision", "released")
    ]
    for case in {(case.library, case.model, case.dropout): case for case in cases}.values():
        inputs = random_batch(replace(case, batch=1))[0]
        expected = keras.tree.map_structure(lambda tensor: tensor.shape[-1], build(case).input)
        assert keras.tree.map_structure(lambda array: array.shape[-1], inputs) == expected


@pytest.mark.once
def test_the_onnx_and_pipeline_benchmarks_run(monkeypatch, capsys):
    from benchmarks import pipeline

    assert len(run_together((replace(TINY, task="onnx"),), "")[0]["ms_per_image"]) == 2
    monkeypatch.setitem(pipeline.SPLIT_SIZES, "train", 8)
    pipeline.main()
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == ["320", "images"]


@pytest.mark.once(on="torch")
def test_the_kernels_shares_of_the_peak_are_printed(capsys):
    from benchmarks import kernel_shares

    kernel_shares.main(TINY)
    shares = re.findall(r"`(\w+\.\w+)` \| [\d.]+ \| \d+%", capsys.readouterr().out)
    assert {"direct.forward", "spatial.backward", "strided.kernel_gradient"} <= set(shares)


@pytest.mark.once(on="torch")
def test_each_question_about_the_closest_or_furthest_object_is_counted_once():
    import sort_of_clevr as soc
    from benchmarks.mistakes import mistakes

    model = soc.SortOfClevrTask(soc.recipe(growth_rate=2, blocks=(1,))).build_model()
    asked, wrong = map(sum, zip(*mistakes(model, "test", 25).values(), strict=True))
    scores = soc.evaluate(model, soc.dataset("test", 25, scenes=25))
    assert asked == 300 and wrong == round(150 * (2 - scores["closest"] - scores["furthest"]))
