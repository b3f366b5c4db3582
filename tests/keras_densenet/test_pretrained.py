import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import keras_densenet as kd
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
