import json
import os
import re

import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from PIL import Image

import keras_densenet as kd
from keras_densenet.layers.inputs import imagenet_scaling
from keras_densenet.models.spec import spec_of
from tests.helpers import as_numpy, made_checkpoint, pixels

TINY = {"blocks": (2, 2), "growth_rate": 4, "classes": 5, "input_shape": (32, 32, 3)}


def torch_logits(tensors, blocks, images):
    """What the checkpoint means, straight from its keys."""
    import torch
    from torch.nn import functional as F

    t = {key.removeprefix("features."): torch.tensor(value) for key, value in tensors.items()}

    def act(x, key):
        parts = (t[f"{key}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *parts).relu()

    x = F.conv2d(torch.tensor(images).permute(0, 3, 1, 2), t["conv0.weight"], stride=2, padding=3)
    x = F.max_pool2d(act(x, "norm0"), 3, 2, 1)
    for stage, depth in enumerate(blocks, 1):
        for index in range(1, depth + 1):
            key = f"denseblock{stage}.denselayer{index}"
            new = F.conv2d(act(x, f"{key}.norm1"), t[f"{key}.conv1.weight"])
            x = torch.cat([x, F.conv2d(act(new, f"{key}.norm2"), t[f"{key}.conv2.weight"], padding=1)], 1)
        if stage < len(blocks):
            x = F.avg_pool2d(
                F.conv2d(act(x, f"transition{stage}.norm"), t[f"transition{stage}.conv.weight"]), 2
            )
    return F.linear(act(x, "norm5").mean((2, 3)), t["classifier.weight"], t["classifier.bias"]).numpy()


@pytest.mark.parametrize(
    ("weights", "name"), [("imagenet", "tv_in1k"), ("timm/densenet121.ra_in1k", "ra_in1k")]
)
def test_logits_are_timms(shared, weights, name):
    golden = np.load(shared / "photos" / "timm_logits.npz")
    model = kd.DenseNet121(weights=weights, classifier_activation=None)
    assert_allclose(model.predict_on_batch(golden["crops"]), golden[name], atol=1e-3)


@pytest.mark.mainly
@pytest.mark.parametrize(
    ("depth", "blocks", "growth_rate"),
    [(161, (6, 12, 36, 24), 48), (169, (6, 12, 32, 32), 32), (201, (6, 12, 48, 32), 32)],
)
def test_the_other_sizes_fetch_their_own_checkpoint_and_map_it(
    tmp_path, monkeypatch, depth, blocks, growth_rate
):
    tensors, file = made_checkpoint(blocks, growth_rate), tmp_path / "model.safetensors"
    safetensors.numpy.save_file(tensors, file)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, _: {f"timm/densenet{depth}.tv_in1k": file}[name]
    )
    build = getattr(kd, f"DenseNet{depth}")
    model = build(input_shape=(32, 32, 3), classifier_activation=None, include_preprocessing=False)
    images = pixels(1, 32, 32, 3) / 100 - 1
    assert_allclose(as_numpy(model(images)), torch_logits(tensors, blocks, images), atol=1e-3, rtol=1e-4)


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"features.norm5.bias": None}, "features.norm5.bias is missing"),
        (
            {"features.conv0.weight": np.zeros((8, 3, 3, 3), "float32")},
            r"conv0.weight has the shape \(8, 3, 3, 3\)",
        ),
        ({"features.extra": np.zeros(1, "float32")}, "no place for 1 tensors, such as features.extra"),
    ],
)
def test_every_key_and_shape_is_checked(tmp_path, change, cause):
    tensors = {
        key: value for key, value in (made_checkpoint((2, 2), 4, 5) | change).items() if value is not None
    }
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(kd.InputError, match=cause):
        kd.DenseNet(weights=tmp_path / "w.safetensors", **TINY)


@pytest.mark.mainly
def test_keras_weight_files_load_and_damaged_files_are_named(tmp_path):
    source = kd.DenseNet(**TINY)
    source.save_weights(tmp_path / "w.weights.h5")
    images = pixels(1, 32, 32, 3)
    loaded = kd.DenseNet(weights=tmp_path / "w.weights.h5", **TINY)
    assert_allclose(as_numpy(loaded(images)), as_numpy(source(images)))
    for name in ("bad.safetensors", "bad.weights.h5", "bad.keras"):
        (tmp_path / name).write_text("not weights")
        with pytest.raises(kd.InputError, match=name):
            kd.DenseNet(weights=tmp_path / name, **TINY)


def as_chexnet(tensors):
    """Under DataParallel and a wrapper, with torchvision's old keys and a Sequential head."""
    import torch

    def old(key):
        key = re.sub(r"(denselayer\d+\.(?:norm|conv))([12])", r"\1.\2", key)
        return "module.densenet121." + key.replace("classifier", "classifier.0")

    state = {old(key): torch.tensor(value) for key, value in tensors.items()}
    return {"epoch": 3, "state_dict": state, "best_loss": 0.1, "optimizer": {"state": {}}}


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize("channels", [3, 1])
def test_a_torch_checkpoint_brings_its_own_classes_and_channels(tmp_path, channels):
    import torch

    tensors = made_checkpoint((2, 2), 4, 9)
    tensors["features.conv0.weight"] = tensors["features.conv0.weight"][:, :channels]
    torch.save(as_chexnet(tensors), tmp_path / "model.pth.tar")
    options = {"weights": tmp_path / "model.pth.tar", "classifier_activation": None}
    images = pixels(1, 224, 224, channels)
    scaled = as_numpy(imagenet_scaling(images))
    expected = torch_logits(tensors, (2, 2), scaled)
    assert_allclose(kd.DenseNet((2, 2), 4, **options).predict_on_batch(images), expected, atol=1e-3)
    bare = kd.DenseNet((2, 2), 4, include_preprocessing=False, **options)
    assert_allclose(bare.predict_on_batch(scaled), expected, atol=1e-3)


@pytest.mark.once(on="torch")
def test_a_torch_file_runs_no_code_and_a_deeper_head_is_not_replaced_in_silence(tmp_path):
    import torch

    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    tensors = made_checkpoint((2, 2), 4, 9)
    deeper = as_chexnet(tensors)
    deeper["state_dict"]["module.densenet121.classifier.2.weight"] = torch.zeros(5, 9)
    for content, cause in (
        (as_chexnet(tensors) | {"hook": Calls()}, "more than tensors"),
        (deeper, "2 layers"),
    ):
        torch.save(content, tmp_path / "w.pth")
        with pytest.raises(kd.InputError, match=cause):
            kd.DenseNet(weights=tmp_path / "w.pth", **TINY)
    assert not (tmp_path / "made").exists()


@pytest.mark.mainly(on="torch")
def test_a_hub_checkpoints_configuration_decides_its_input_and_is_saved(tmp_path, monkeypatch):
    tensors = made_checkpoint((2, 2), 4, 2)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    settings = {"mean": [0.5] * 3, "std": [0.5, 0.1, 1], "crop_pct": 1.0, "input_size": [3, 40, 40]}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings, "label_names": ["a", "b"]}))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, file: str(tmp_path / file))
    kd.DenseNet((2, 2), 4, weights="someone/model").save(tmp_path / "saved.keras")
    image = pixels(40, 40, 3).astype("uint8")
    Image.fromarray(image).save(tmp_path / "a.png")
    logits = torch_logits(tensors, (2, 2), ((image[None] / 255 - 0.5) / settings["std"]).astype("float32"))[0]
    model = keras.saving.load_model(tmp_path / "saved.keras")
    found = {
        each.label: each.probability for each in next(kd.classify(model, tmp_path / "a.png")).predictions
    }
    assert found == pytest.approx(
        dict(zip("ab", np.exp(logits) / np.exp(logits).sum(), strict=True)), abs=1e-4
    )
    again = kd.DenseNet((2, 2), 4, weights=tmp_path / "saved.keras", input_shape=(40, 40, 3))
    assert spec_of(again) == spec_of(model)
    assert_allclose(again.predict_on_batch(image[None]), model.predict_on_batch(image[None]), atol=1e-6)


@pytest.mark.once(on="torch")
@pytest.mark.slow
def test_the_published_densenet201_gives_its_checkpoints_logits(shared):
    crops = np.load(shared / "photos" / "timm_logits.npz")["crops"].astype("float32")
    logits = kd.DenseNet201(classifier_activation=None).predict_on_batch(crops)
    tensors = safetensors.numpy.load_file(
        huggingface_hub.hf_hub_download("timm/densenet201.tv_in1k", "model.safetensors")
    )
    assert_allclose(
        logits, torch_logits(tensors, (6, 12, 48, 32), as_numpy(imagenet_scaling(crops))), atol=1e-3
    )
    assert logits[0].argmax() in range(281, 286) and logits[1].argmax() == 967  # A cat, and espresso.
