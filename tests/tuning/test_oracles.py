import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sort_of_clevr as soc
import tuning
from keras_densenet.training.devices import sharing
from tuning import oracles
from tuning.oracles import open_oracle
from tuning.settings import hypermodel_for

pytestmark = pytest.mark.once


def play(search, failing=(), kill_at=None):
    """Drive an oracle with made-up scores. Returns it, and the values of each trial that it ran."""
    with tempfile.TemporaryDirectory() as scratch:
        ran = []
        oracle = open_oracle(search, hypermodel_for(search), Path(scratch))
        while (trial := oracle.create_trial("worker")).status == "RUNNING":
            assert not oracle.is_finished()
            if len(ran) == kill_at:
                oracle, kill_at = open_oracle(search, hypermodel_for(search), Path(scratch)), None
                continue
            values = trial.hyperparameters.values
            trial.status = "FAILED" if len(ran) in failing else "COMPLETED"
            if trial.status == "COMPLETED":
                oracle.update_trial(
                    trial.trial_id, {"val_relational": values["growth_rate"] - values["dropout"]}
                )
            oracle.end_trial(trial)
            ran.append(values)
        assert failing or open_oracle(search, hypermodel_for(search), Path(scratch)).is_finished()
        return oracle, ran


def point(values):
    return values["growth_rate"], values["dilation_base"], values["dropout"]


@settings(max_examples=15)
@given(st.sampled_from(["hyperband", "random"]), st.integers(1, 20), st.integers(1, 5), st.integers(0, 9))
def test_the_cap_holds_and_a_kill_changes_nothing(tuner, cap, epochs, kill_at):
    search = tuning.Search(soc.recipe(epochs=epochs), tuner=tuner, max_trials=cap)
    oracle, ran = play(search)
    assert len(ran) == oracle.planned_trials() <= cap
    assert play(search, kill_at=kill_at)[1] == ran


@pytest.mark.parametrize("tuner", ["bayesian", "hyperband", "random"])
def test_the_preset_goes_first_and_no_point_starts_twice(tuner):
    space = tuning.SearchSpace([8, soc.recipe().growth_rate, 64], [soc.recipe().dilation_base], [0, 0.2])
    _, ran = play(tuning.Search(space=space, tuner=tuner, max_trials=30))
    started = [point(values) for values in ran if "tuner/trial_id" not in values]
    assert started[0] == point(vars(soc.recipe()))
    assert len(set(started)) == len(started) == space.size()


def test_hyperband_promotes_even_in_a_space_of_one():
    _, ran = play(tuning.Search(space=tuning.SearchSpace([8], [2], [0]), tuner="hyperband"))
    assert [(values["tuner/initial_epoch"], values["tuner/epochs"]) for values in ran] == [
        (0, 1),
        (1, 2),
        (2, 4),
    ]


@pytest.mark.parametrize("tuner", ["bayesian", "hyperband", "random"])
def test_many_failures_in_a_row_do_not_end_the_search(tuner):
    oracle, _ = play(
        tuning.Search(tuner=tuner, max_trials=20 if tuner == "hyperband" else 7), failing=range(5)
    )
    assert oracle.get_best_trials()[0].status == "COMPLETED"


@settings(max_examples=15)
@given(st.sets(st.integers(0, 7), max_size=3))
def test_failed_hyperband_trials_cancel_no_round_that_has_a_candidate(failing):
    _, ran = play(tuning.Search(tuner="hyperband"), failing)
    for index, values in enumerate(ran):
        if index not in failing and values["tuner/round"] < values["tuner/bracket"]:
            following = (values["tuner/bracket"], values["tuner/round"] + 1)
            assert following in {(each["tuner/bracket"], each["tuner/round"]) for each in ran}
        assert int(values.get("tuner/trial_id", -1)) not in failing


def test_a_silent_workers_trial_goes_to_one_that_had_nothing_to_do(tmp_path, monkeypatch):
    search = tuning.Search(max_trials=1)
    oracle = open_oracle(search, hypermodel_for(search), tmp_path)
    lost = oracle.create_trial("silent")
    oracle.drop_workers()
    assert oracle.create_trial("other").status == "IDLE"
    monkeypatch.setattr(oracles, "SILENCE_SECONDS", 0)
    oracle.drop_workers()
    assert oracle.create_trial("other") is lost and set(oracle.ongoing_trials) == oracle.tuner_ids == {
        "other"
    }


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ("4,7,9", [("4", None), ("7", None), ("9", None)]),
        ("4,7", [("4", "0.450"), ("7", None), ("4", "0.450")]),
        ("-1", [(None, None)] * 3),
    ],
)
def test_each_worker_gets_its_own_gpu_or_share_and_its_own_cores(monkeypatch, gpus, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(sharing, "usable_cores", lambda: [2, 3, 4, 5, 8, 9, 11])
    cores, environments = zip(*(sharing.share_of_machine(index, 3) for index in range(3)), strict=True)
    assert cores == ([2, 3], [4, 5], [8, 9, 11]) and [
        each["OMP_NUM_THREADS"] for each in environments
    ] == list("223")
    names = ("CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION")
    assert [tuple(map(each.get, names)) for each in environments] == expected
    assert ["TF_FORCE_GPU_ALLOW_GROWTH" in each for each in environments] == [
        bool(share) for _, share in expected
    ]
