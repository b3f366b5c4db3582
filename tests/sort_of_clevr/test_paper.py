import json
import statistics
from dataclasses import asdict, replace

import keras
import pytest

import sort_of_clevr as soc
from keras_densenet import training
from tests.helpers import TINY_RECIPE, contents


@pytest.mark.slow
def test_an_interrupted_comparison_resumes_and_reports_its_runs(tmp_path):
    protocol = replace(soc.protocol(seeds=2, **TINY_RECIPE), models=("cnn-mlp",))
    announced, trained = [], []

    def watch(run):
        def begin(epoch, logs):
            trained.append((run.seed, epoch))
            if len(trained) == 4:
                raise KeyboardInterrupt

        return [keras.callbacks.LambdaCallback(on_epoch_begin=begin)]

    def reproduce():
        return soc.reproduce(protocol, tmp_path, lambda *left: announced.append(left), watch)

    with pytest.raises(KeyboardInterrupt):
        reproduce()
    results = reproduce()
    assert trained == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]
    assert [runs for runs, _ in announced] == [2, 1] and all(seconds > 0 for _, seconds in announced)

    runs = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("cnn-mlp/*/metrics.json"))]
    scores = [run["test"]["relational"] for run in runs]
    assert results["models"]["cnn-mlp"]["test"]["relational"]["runs"] == scores
    cell = f"{100 * statistics.mean(scores):.1f} ± {100 * statistics.stdev(scores):.1f} (65.4 ± 1.1)"
    assert cell in (tmp_path / "results.md").read_text("utf-8")
    assert results["departures"]["epochs"] == {"here": 2, "paper": 250}
    before = contents(tmp_path)
    assert reproduce() == results and contents(tmp_path) == before


def differing(runs):
    return {name for run in runs for name, value in asdict(run).items() if value != getattr(runs[0], name)}


@pytest.mark.once
def test_the_four_models_get_the_same_budget():
    runs = soc.protocol("reduced").runs()
    others = [run for run in runs if run.model != "cnn-rn"]
    assert len(runs) == 12 and differing(others) == {"model", "seed", "dilation_base"}
    assert differing(runs).isdisjoint({"epochs", "batch_size", "train_scenes", "augment", "optimizer"})


@pytest.mark.once
def test_the_cpu_protocol_gives_the_papers_densenets_one_recipe_and_lists_each_departure():
    protocol, papers = soc.protocol("cpu"), soc.protocol("paper")
    densenets = [run for run in protocol.runs() if "densenet" in run.model]
    assert differing(densenets) == {"model", "seed", "dilation_base"}
    assert {(run.stem, run.blocks, run.conditioning) for run in densenets} == {("plain", (4, 4, 4), "head")}
    listed = protocol.departures()
    for ours, theirs in zip(protocol.runs(), papers.runs(), strict=True):
        for name in differing([ours, theirs]) - {"preset"}:
            found = listed.get(f"{name} of {ours.model}") or listed[name]
            assert found == (getattr(ours, name), getattr(theirs, name))
    assert {run.epochs for run in soc.protocol("cpu", epochs=2).runs()} == {2}


@pytest.mark.once
def test_the_paper_protocol_has_the_settings_that_the_paper_states():
    # From its sections on the experiments and their implementation.
    stated = {"optimizer": "adam", "learning_rate": 1e-3, "epochs": 250, "growth_rate": 32, "compression": 1}
    stated |= {"dropout": 0.2, "head_dropout": 0.5, "questions_per_family": 10, "augment": False}
    runs = soc.protocol("paper").runs()
    assert [run.seed for run in runs] == [0] * 4 + [1] * 4 + [2] * 4
    assert {run.model: run.dilation_base for run in runs[2:4]} == {"densenet": 1, "dilated-densenet": 2}
    for run in runs:
        assert asdict(run).items() >= stated.items()
        assert (run.final_rate_share * run.learning_rate, 2 * run.l2) == pytest.approx((1e-5, 4e-5))
        # Its 16 layers are the stem, the dense layers, two transitions and the MLP's hidden layer.
        assert 1 + sum(run.blocks) + len(run.blocks) - 1 + 1 == 16
    assert soc.protocol("paper", seeds=1, epochs=9).departures() == {"epochs": (9, 250), "seeds": (1, 3)}


@pytest.mark.mainly(on="torch")
def test_the_relation_network_learns(tmp_path):
    sizes = {"train_scenes": 24, "validation_scenes": 25, "batch_size": 8}
    task = soc.SortOfClevrTask(soc.recipe(model="cnn-rn", relation_units=8, epochs=4, **sizes))
    model = task.build_model()
    history = training.run(task, tmp_path, model=model, test=False, verbose=0)["history"]
    assert history[-1]["loss"] < history[0]["loss"]
    assert model.get_layer("relations").fade_steps == model.get_layer("relations").step.numpy() == 3
