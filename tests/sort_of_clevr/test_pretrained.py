from importlib import resources

import pytest

import sort_of_clevr as soc


@pytest.mark.mainly
def test_the_shipped_model_holds_the_record_on_the_test_scenes():
    scores = soc.evaluate(soc.pretrained_model(), soc.dataset("test", 25))
    assert scores["non_relational"] >= 0.999 and scores["relational"] >= 0.992


@pytest.mark.slow
def test_the_shipped_ternary_model_holds_the_record_on_the_test_scenes():
    scores = soc.evaluate(soc.pretrained_model(ternary=True), soc.dataset("test", 25, ternary=True))
    assert scores["non_relational"] >= 0.999 and scores["relational"] >= 0.98 and scores["ternary"] >= 0.92


@pytest.mark.once
@pytest.mark.parametrize(("ternary", "file"), [(False, "best.keras"), (True, "best-ternary.keras")])
def test_a_shipped_model_is_the_best_presets_and_small(ternary, file):
    shipped = soc.pretrained_model(ternary)
    built = soc.SortOfClevrTask(soc.recipe("best", ternary=ternary)).build_model()
    assert [weight.shape for weight in shipped.weights] == [weight.shape for weight in built.weights]
    assert shipped.count_params() < 600_000
    assert len((resources.files("sort_of_clevr") / file).read_bytes()) < 3_000_000
