from importlib import resources

import pytest

import sort_of_clevr as soc


@pytest.mark.mainly
def test_the_shipped_model_holds_the_record_on_the_test_scenes():
    scores = soc.evaluate(soc.pretrained_model(), soc.dataset("test", 25))
    assert scores["non_relational"] >= 0.999 and scores["relational"] >= 0.992


@pytest.mark.once
def test_the_shipped_model_is_the_best_presets_and_small():
    shipped, built = soc.pretrained_model(), soc.SortOfClevrTask(soc.recipe("best")).build_model()
    assert [weight.shape for weight in shipped.weights] == [weight.shape for weight in built.weights]
    assert shipped.count_params() < 600_000
    assert len((resources.files("sort_of_clevr") / "best.keras").read_bytes()) < 3_000_000
