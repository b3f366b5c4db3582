import csv
import json
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics

import keras_densenet as kd
from keras_densenet.classifier import metrics as classifier_metrics
from keras_densenet.classifier import trainer
from keras_densenet.classifier.loss import Objective
from keras_densenet.classifier.metrics import Predictions, best_thresholds, score
from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.models.spec import ModelSpec, spec_of
from keras_densenet.training import memory_estimate
from keras_densenet.utils.files import load_model
from tests.helpers import as_numpy, contents, pixels

OPTIONS = {"image_size": 32, "batch_size": 8, "validation_share": 0.25, "verbose": 0}


@pytest.mark.slow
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
    model = load_model(tmp_path / "run" / "model.keras")
    own = kd.evaluate(model, tmp_path / "labels.csv", "validation", run=tmp_path / "run")
    assert own["confusion"] == results["validation"]["confusion"] and results["thresholds"] != [0.5] * 3
    for row in table_of(tmp_path / "run" / "predictions.csv"):
        assert "|".join(next(kd.classify(model, tmp_path / row["path"])).present) == row["predicted"]

    (tmp_path / "labels.csv").write_text("".join(["path,labels\n", *rows[1:]]))
    with pytest.raises(kd.InputError, match=r"other images: .* is gone"):
        kd.finetune(tmp_path / "labels.csv", tmp_path / "run", **options)


@pytest.mark.once
def test_every_bad_file_is_listed_before_anything_is_made(tmp_path, photo_folder):
    (photo_folder / "red" / "0.png").write_bytes((photo_folder / "red" / "0.png").read_bytes()[:200])
    (photo_folder / "red" / "empty.JPG").touch()
    with pytest.raises(kd.InputError, match=r"these 2 images:\n.*0\.png.*\n.*empty\.JPG"):
        kd.finetune(photo_folder, tmp_path / "run")
    for name in ("0.png", "empty.JPG"):
        (photo_folder / "red" / name).unlink()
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


def predictions_of(model, targets, predicted):
    spec = spec_of(model)
    labels = np.array(spec.labels)
    examples = [Example(Path(), tuple(labels[row == 1]), tuple(labels[row == -1])) for row in targets]
    return Predictions(spec, examples, predicted.astype("float32"))


@pytest.mark.once
@pytest.mark.parametrize("block", [10**6, 50], ids=["in memory", "on disk"])
def test_scores_are_scikit_learns(classifier, monkeypatch, block):
    monkeypatch.setattr(classifier_metrics, "BLOCK_ELEMENTS", block)
    random = np.random.default_rng(0)
    truth, predicted = random.integers(6, size=200), random.dirichlet(np.ones(6), 200)
    scores, said = score(predictions_of(classifier, np.eye(6)[truth], predicted)), predicted.argmax(1)
    found = [
        [row[name] for row in scores["classes"].values()] for name in ("precision", "recall", "f1", "images")
    ]
    assert_allclose(found, metrics.precision_recall_fscore_support(truth, said))
    assert_array_equal(scores["confusion"], metrics.confusion_matrix(truth, said))
    assert scores["accuracy"] == metrics.accuracy_score(truth, said)
    assert scores["mean_auc"] == pytest.approx(metrics.roc_auc_score(truth, predicted, multi_class="ovr"))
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
    scores, said = score(predictions_of(model, truth, predicted)), predicted >= 0.5
    aucs = [auc_by_pairs(truth[:, label], predicted[:, label]) for label in range(2)]
    assert [row["auc"] for row in scores["classes"].values()] == pytest.approx([*aucs, None])
    assert scores["mean_auc"] == pytest.approx(np.mean(aucs))
    assert scores["label_accuracy"] == pytest.approx(1 - metrics.hamming_loss(truth, said))
    assert scores["mean_f1"] == pytest.approx(metrics.f1_score(truth, said, average="macro"))
    outcomes = [truth & said, truth & ~said, ~truth & said, ~truth & ~said]
    assert_array_equal(scores["confusion"], np.sum(outcomes, axis=1).T)


def table_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def interrupt_at(epoch):
    def interrupt(number, logs):
        if number == epoch:
            raise KeyboardInterrupt

    return keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)


def test_uncertain_labels_reach_neither_the_loss_nor_the_scores():
    model = kd.DenseNet((1,), 2, classes=2, labels=["a", "b"], classifier_activation="sigmoid")
    targets = np.array([[1, -1], [0, 1], [-1, 0], [1, 1]], "float32")
    results = []
    for masked in (0.01, 0.99):
        predicted = np.array([[0.8, masked], [0.6, 0.7], [masked, 0.2], [0.4, 0.9]], "float32")
        predictions = predictions_of(model, targets, predicted)
        objective = Objective(Dataset(Path(), {"train": predictions.examples}, True), class_weights=False)
        accuracy = float(objective.metric()(*map(keras.ops.convert_to_tensor, (targets, predicted))))
        results.append(
            (objective.mean_loss(predictions), accuracy, score(predictions), best_thresholds(predictions))
        )
    assert results[0] == results[1]
    loss, accuracy, scores, thresholds = results[0]
    assert loss == pytest.approx(-np.log([0.8, 0.4, 0.4, 0.7, 0.8, 0.9]).sum() / 8, rel=1e-4)
    assert accuracy == pytest.approx(4 / 6) and scores["label_accuracy"] == 4 / 6
    assert [row["auc"] for row in scores["classes"].values()] == [0.5, 1] and thresholds == pytest.approx(
        [0.2, 0.45]
    )


@pytest.mark.once
def test_scores_for_many_classes_take_no_memory_for_their_square():
    spec = ModelSpec(ImageSpec((32, 32, 3)), "none", "classes", labels=tuple(map(str, range(8000))))
    examples = [Example(Path(), (label,)) for label in spec.labels]
    tracemalloc.start()
    scores = score(
        Predictions(spec, examples, (np.eye(1, 8000, index // 2 * 2, "float32")[0] for index in range(8000)))
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["accuracy"] == 0.5 and scores["confusion_entries"][:2] == [[0, 0, 1], [1, 0, 1]]
    assert peak < 4 * 8000**2  # One float32 matrix of them all.


@pytest.mark.mainly(on="torch")
def test_a_finding_at_the_edge_of_a_12_bit_scan_is_learnt_and_the_saved_model_scores_as_it_trained(tmp_path):
    for index in range(32):
        scan, name = 900 + pixels(36, 48, seed=index), ("=clear", "finding")[index % 2]
        scan[4 + index % 20 :][:8, :4] += 2500 * (index % 2)  # Any centre crop would lose these columns.
        (tmp_path / "scans" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan.astype("uint16")).save(tmp_path / "scans" / name / f"{index}.png")
    options = {"weights": None, "blocks": (1, 1), "growth_rate": 8, "learning_rate": 0.03, "verbose": 0}
    results = kd.finetune(tmp_path / "scans", tmp_path / "run", image_size=(32, 40), **options)
    model = load_model(tmp_path / "run" / "model.keras")
    assert spec_of(model).image == ImageSpec((32, 40, 3), "pad", pixel_range=(0, 4096))
    assert results["history"][-1]["accuracy"] == kd.evaluate(model, tmp_path / "scans")["accuracy"] == 1

    rows = table_of(tmp_path / "run" / "predictions.csv")
    assert [(row["split"], row["truth"]) for row in rows] == [("validation", "'=clear")] * 2 + [
        ("validation", "finding")
    ] * 2
    # Alone, a clear scan would pass for 11 bits or fewer. The model's own range decides.
    (best, _) = next(kd.classify(model, tmp_path / "scans" / rows[0]["path"][1:])).predictions
    assert (best.label, best.probability) == ("=clear", pytest.approx(float(rows[0]["'=clear"]), abs=1e-4))
    assert {"mistakes.png", "roc.png"} <= {path.name for path in (tmp_path / "run").iterdir()}


@pytest.mark.mainly(on="torch")
def test_cached_features_train_the_head_as_the_frozen_trunk_does(
    tmp_path, photo_folder, tiny_weights, monkeypatch
):
    options = OPTIONS | {"weights": tiny_weights, "epochs": 3, "head_epochs": 3}
    kd.finetune(photo_folder, tmp_path / "cached", **options)
    monkeypatch.setattr(trainer, "available_memory", lambda: 0)
    kd.finetune(photo_folder, tmp_path / "frozen", **options)
    cached, frozen = (
        load_model(tmp_path / name / "model.keras").get_weights()[-2] for name in ("cached", "frozen")
    )
    assert np.abs(frozen).max() > 1e-3
    assert_allclose(cached, frozen, atol=1e-5)


@pytest.mark.once(on="torch")
def test_a_run_resumes_without_an_unreadable_image_and_notices_other_pixels(
    tmp_path, photo_folder, tiny_weights
):
    def finetune(*callbacks):
        return kd.finetune(
            photo_folder, tmp_path / "run", callbacks=callbacks, weights=tiny_weights, epochs=2, **OPTIONS
        )

    bitmap, broken = photo_folder / "red" / "extra.bmp", photo_folder / "red" / "0.png"
    Image.new("RGB", (9, 9), "red").save(bitmap)
    with pytest.raises(KeyboardInterrupt):
        finetune(interrupt_at(1))
    splits = json.loads((tmp_path / "run" / "images.json").read_text())
    Image.new("RGB", (9, 9), "blue").save(bitmap)
    with pytest.raises(kd.InputError, match=r"content of red/extra\.bmp changed"):
        finetune()
    Image.new("RGB", (9, 9), "red").save(bitmap)
    broken.write_bytes(broken.read_bytes()[:99])
    with pytest.raises(kd.InputError, match="Repair or remove"):
        finetune()
    broken.unlink()
    results = finetune(interrupt_at(0))
    held_out = {name for name, entry in splits.items() if entry[0] == "validation"} - {"red/0.png"}
    assert {row["path"] for row in table_of(tmp_path / "run" / "predictions.csv")} == held_out
    assert finetune() == results


@pytest.mark.once(on="torch")
def test_a_batch_that_cannot_fit_is_refused_with_one_that_can(tmp_path, photo_folder, monkeypatch):
    monkeypatch.setattr(memory_estimate, "available_memory", lambda: 6 * 10**8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(kd.InputError, match="--batch-size 8"):
        kd.finetune(photo_folder, tmp_path / "run", weights=None)
    assert not (tmp_path / "run").exists()
    # docs/performance.md has the measurements.
    assert 37e6 < memory_estimate.bytes_per_image(kd.DenseNet121(weights=None)) < 56e6


@pytest.mark.parametrize("nested", [False, True])
def test_embeddings_are_what_the_last_layer_sees(classifier, photo_folder, nested):
    model = keras.Sequential([keras.Input((32, 32, 3)), classifier]) if nested else classifier
    features, (kernel, bias) = kd.embed(model, photo_folder), classifier.layers[-1].get_weights()
    tops = [result.predictions[0] for result in kd.classify(classifier, photo_folder)]
    scores = np.exp(features @ kernel + bias)
    assert_allclose(scores.max(axis=1) / scores.sum(axis=1), [top.probability for top in tops], atol=1e-5)
    headless = keras.Model(classifier.input, classifier.get_layer("features").output)
    assert_allclose(kd.embed(headless, photo_folder), features, atol=1e-5)


@pytest.mark.once
def test_a_label_that_a_table_has_no_column_for_is_not_scored(tmp_path, photo_folder):
    options = {"classes": 3, "labels": ["a", "b", "c"], "classifier_activation": "sigmoid"}
    model = kd.DenseNet((1,), 2, input_shape=(32, 32, 3), **options)
    model.layers[-1].bias.assign([99, 99, 99])
    (tmp_path / "t.csv").write_text("path,a,b\nphotos/red/0.png,1,1\nphotos/red/1.png,1,1\n")
    scores = kd.evaluate(model, tmp_path / "t.csv", columns=kd.Columns(["a", "b"]))
    assert (scores["label_accuracy"], scores["mean_f1"], scores["classes"]["c"]["f1"]) == (1, 1, None)
