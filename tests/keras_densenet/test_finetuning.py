import json
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import keras_densenet as kd
from keras_densenet.classifier.metrics import Objective, score
from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.models.spec import spec_of
from keras_densenet.utils.files import load_model
from tests.helpers import as_numpy, contents

OPTIONS = {"image_size": 32, "batch_size": 8, "validation_share": 0.25, "verbose": 0}


def test_head_then_trunk_with_a_break_ends_where_an_unbroken_run_does(tmp_path, photo_folder, tiny_weights):
    options = OPTIONS | {"weights": tiny_weights, "epochs": 4, "learning_rate": 0.02, "class_weights": True}
    stems, epochs = [], []

    class Watch(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            epochs.append(epoch)
            stems.append(self.model.get_layer("stem_pool").get_weights()[2])
            if epochs == [0, 1, 2]:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kd.finetune(photo_folder, tmp_path / "run", callbacks=[Watch()], **options)
    results = kd.finetune(photo_folder, tmp_path / "run", callbacks=[Watch()], **options)
    unbroken = kd.finetune(photo_folder, tmp_path / "unbroken", **options)
    assert epochs == [0, 1, 2, 2, 3]
    assert_array_equal(stems[0], stems[1])
    assert not np.array_equal(stems[1], stems[2])
    losses = [[epoch["loss"] for epoch in run["history"]] for run in (results, unbroken)]
    assert_allclose(*losses, atol=1e-3)
    assert losses[0][-1] < 0.9 * losses[0][0]

    best = max(epoch["val_balanced_accuracy"] for epoch in results["history"])
    assert results["validation"]["balanced_accuracy"] == best
    model = load_model(tmp_path / "run" / "model.keras")
    assert all(layer.trainable for layer in model.layers)
    assert {each.label for each in next(kd.classify(model, photo_folder)).predictions} == {"$blue^$", "red"}
    before = contents(tmp_path / "run")
    assert {"curves.png", "confusion.png"} <= {path.name for path in before}
    assert kd.finetune(photo_folder, tmp_path / "run", **options) == results
    assert contents(tmp_path / "run") == before


@pytest.mark.mainly(on="torch")
def test_several_labels_an_image_train_from_scratch(tmp_path, photo_folder, tiny_weights):
    files = sorted(photo_folder.glob("*/*.png"))
    rows = [f"{file},{file.parent.name}{'|even' * (index % 2 == 0)}\n" for index, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("".join(["path,labels\n", *rows]))
    options = OPTIONS | {"weights": None, "epochs": 3, "learning_rate": 0.02}
    results = kd.finetune(tmp_path / "labels.csv", tmp_path / "run", **options)
    assert results["multi_label"] and results["history"][-1]["loss"] < results["history"][0]["loss"]
    scores = kd.evaluate(load_model(tmp_path / "run" / "model.keras"), tmp_path / "labels.csv")
    assert {name: row["images"] for name, row in scores["classes"].items()} == {
        "$blue^$": 8,
        "even": 12,
        "red": 16,
    }
    json.dumps(results, allow_nan=False)

    (tmp_path / "labels.csv").write_text("".join(["path,labels\n", *rows[1:]]))
    with pytest.raises(kd.InputError, match="data_sha256"):
        kd.finetune(tmp_path / "labels.csv", tmp_path / "run", **options)


@pytest.mark.once
def test_every_bad_file_is_listed_before_anything_is_made(tmp_path, photo_folder):
    (photo_folder / "red" / "0.png").write_bytes((photo_folder / "red" / "0.png").read_bytes()[:200])
    (photo_folder / "red" / "empty.JPG").touch()
    with pytest.raises(kd.InputError, match=r"these 2 images:\n.*0\.png.*\n.*empty\.JPG"):
        kd.finetune(photo_folder, tmp_path / "run")
    with pytest.raises(kd.InputError, match="lies inside"):
        kd.finetune(photo_folder, photo_folder / "run")
    assert not list(tmp_path.rglob("run"))


@pytest.mark.parametrize("multi_label", [False, True])
def test_class_weights_make_every_class_count_alike(multi_label):
    examples = [Example(Path(), (name,)) for name in "aaab"]
    objective = Objective(Dataset(Path(), {"train": examples}, multi_label), class_weights=True)
    targets, undecided = np.eye(2, dtype="float32")[[0, 0, 0, 1]], np.full((4, 2), 0.5, "float32")
    losses = as_numpy(objective.loss(*map(keras.ops.convert_to_tensor, (targets, undecided))))
    assert_allclose([losses[:3].sum(), losses[3]], 2 * np.log(2), rtol=1e-5)


@pytest.mark.once
def test_scores_are_scikit_learns(classifier):
    random = np.random.default_rng(0)
    truth, predicted = random.integers(6, size=200), random.dirichlet(np.ones(6), 200)
    scores, said = score(spec_of(classifier), np.eye(6)[truth], predicted), predicted.argmax(1)
    found = [
        [row[name] for row in scores["classes"].values()] for name in ("precision", "recall", "f1", "images")
    ]
    assert_allclose(found, metrics.precision_recall_fscore_support(truth, said))
    assert_array_equal(scores["confusion"], metrics.confusion_matrix(truth, said))
    assert scores["accuracy"] == metrics.accuracy_score(truth, said)
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, said))


def auc_by_pairs(has, scores):
    """The chance that an image with the label scores above one without it."""
    differences = scores[has][:, None] - scores[~has]
    return np.mean((differences > 0) + (differences == 0) / 2)


@pytest.mark.once
def test_auc_and_the_multi_label_scores_equal_direct_counts():
    model = kd.DenseNet((1,), 2, classes=3, labels=["a", "b", "never"], classifier_activation="sigmoid")
    random = np.random.default_rng(0)
    truth = random.random((60, 3)) < (0.2, 0.6, 0)
    predicted = (0.3 * truth + 0.7 * random.random((60, 3))).round(1)
    scores, said = score(spec_of(model), truth.astype("float32"), predicted), predicted >= 0.5
    aucs = [auc_by_pairs(truth[:, label], predicted[:, label]) for label in range(2)]
    assert [row["auc"] for row in scores["classes"].values()] == pytest.approx([*aucs, None])
    assert scores["mean_auc"] == pytest.approx(np.mean(aucs))
    assert scores["label_accuracy"] == pytest.approx(1 - metrics.hamming_loss(truth, said))
    assert scores["mean_f1"] == pytest.approx(metrics.f1_score(truth, said, average="macro"))
    outcomes = [truth & said, truth & ~said, ~truth & said, ~truth & ~said]
    assert_array_equal(scores["confusion"], np.sum(outcomes, axis=1).T)
