from dataclasses import dataclass

import keras
import keras_tuner
import numpy as np
import pytest

import keras_densenet as kd
import sort_of_clevr as soc
import tuning
from keras_densenet import InputError
from tests.helpers import TINY_RECIPE

SIZES = {name: value for name, value in TINY_RECIPE.items() if name != "growth_rate"}


@pytest.mark.mainly
def test_a_stock_tuner_takes_it_with_the_users_own_data(tmp_path):
    hypermodel = tuning.DilatedDenseNetHyperModel(growth_rate=[2], dilation_base=[3], dropout=[0.1], **SIZES)
    tuner = keras_tuner.RandomSearch(hypermodel, tuning.OBJECTIVE, max_trials=1, directory=tmp_path)
    validation = soc.dataset("validation", 10, scenes=10)
    tuner.search(soc.dataset("train", 8, scenes=16), validation_data=validation, epochs=1, verbose=0)
    (best,) = tuner.get_best_models()
    layer = best.get_layer("stage1_layer2")
    assert (layer.filters, layer.dilation_rate, layer.dropout) == (2, 3, 0.1)
    assert soc.evaluate(best, validation)["relational"] == pytest.approx(
        tuner.oracle.get_best_trials()[0].score
    )


@pytest.mark.mainly(on="torch")
def test_a_promotion_gets_a_whole_schedule_over_its_own_epochs():
    hypermodel, hp = tuning.DilatedDenseNetHyperModel(growth_rate=[2], **SIZES), keras_tuner.HyperParameters()
    model, rates = hypermodel.build(hp), []
    watch = keras.callbacks.LambdaCallback(
        # On JAX, only a callback's own `model` has current variables during `fit`.
        on_train_batch_begin=lambda batch, logs: rates.append(float(watch.model.optimizer.learning_rate))
    )
    history = hypermodel.fit(hp, model, initial_epoch=2, epochs=4, callbacks=[watch], verbose=0)
    assert history.epoch == [2, 3] and len(rates) == 12
    assert max(rates) == pytest.approx(hypermodel.task.settings.learning_rate)
    assert (np.diff(rates[2:]) < 0).all() and rates[-1] < max(rates) / 5


@pytest.mark.once
@pytest.mark.parametrize("options", [{"growth_rate": []}, {"dilation_base": [0]}, {"dropout": [0.1, 1.5]}])
def test_impossible_candidates_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        tuning.DilatedDenseNetHyperModel(**options)


@dataclass(frozen=True)
class LineSettings:
    growth_rate: int = 1
    dilation_base: int = 1
    dropout: float = 0.0
    seed: int = 0
    precision: str = "float32"
    epochs: int = 1
    batch_size: int = 1
    learning_rate: float = 0.1


class Line(kd.training.Task):
    """A task that has nothing to do with images. Its score is highest at growth rate 3."""

    kind, settings, score, curves, training_examples = "line", LineSettings(), "nearness", [], 1

    def network(self):
        x = keras.Input((1,))
        return keras.Model(x, keras.layers.Dense(self.settings.growth_rate)(x))

    def compile(self, model, learning_rate, steps):
        model.compile(keras.optimizers.SGD(learning_rate), "mse")

    def batches(self, first_epoch, shard):
        return ((np.ones((1, 1)), np.ones((1, self.settings.growth_rate))) for _ in range(99))

    def validate(self, model):
        return {"loss": 1.0, "nearness": -abs(model.output.shape[-1] - 3.0)}

    def report(self, model, folder):
        raise AssertionError("A trial must not see the test split.")


@pytest.mark.mainly(on="torch")
def test_any_task_can_be_searched(tmp_path):
    hypermodel = tuning.TaskHyperModel(Line(), tuning.SearchSpace([1, 3, 4], [1], [0]))
    tuner = keras_tuner.GridSearch(hypermodel, hypermodel.objective, directory=tmp_path)
    tuner.search(verbose=0)
    assert tuner.get_best_hyperparameters()[0]["growth_rate"] == 3


@pytest.mark.once
def test_any_setting_can_be_searched_except_those_of_the_validation_data():
    others = {
        "blocks": [(1,), (2, 1)],
        "augment": [False],
        "pooling": ["max"],
        "learning_rate": tuning.Range(1e-5, 1e-4),
    }
    hypermodel = tuning.TaskHyperModel(soc.SortOfClevrTask(soc.recipe()), tuning.SearchSpace.of(others))
    settings = hypermodel.task_for(keras_tuner.HyperParameters()).settings
    assert (settings.blocks, settings.augment, settings.pooling, settings.learning_rate) == (
        (1,),
        False,
        "max",
        1e-4,
    )
    with pytest.raises(InputError, match="seed cannot be searched"):
        tuning.TaskHyperModel(hypermodel.task, tuning.SearchSpace.of({"seed": [0, 1]}))
