from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_densenet as kd
from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.data.folders import read_labelled_images

pytestmark = pytest.mark.once

TABLE = "path,label\na.png,cat\nsub/é [1].png,dog\nb.png,cat|dog\n"
LISTED = {"a.png": ("cat",), "b.png": ("cat", "dog"), "sub/é [1].png": ("dog",)}


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(root / name, "PNG")


def listed(dataset, root, split="train"):
    return {path.relative_to(root).as_posix(): labels for path, labels in dataset.splits[split]}


def table(root, text, **columns):
    make(root, *LISTED)
    (root / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labelled_images(root / "t.csv", kd.Columns(**columns))


def test_litter_is_neither_a_class_nor_an_image(tmp_path):
    images = ["cafe\u0301/a.JPG", "cafe\u0301/deep/b", "train/c.txt"]
    make(tmp_path, *images, ".cache/d.png", "__MACOSX/e.png", "train/._c.png", "train/.old/f.png", "top.png")
    for name in (".DS_Store", "train/Thumbs.db", "train/notes.txt"):
        (tmp_path / name).write_text("litter")
    (tmp_path / "train" / "loop").symlink_to(tmp_path / "train")
    assert listed(read_labelled_images(tmp_path), tmp_path) == dict(
        zip(images, [("café",), ("café",), ("train",)], strict=True)
    )


def test_a_users_own_splits_are_kept(tmp_path):
    make(tmp_path, "Train/a/1.png", "Train/b/2.png", "val/b/3.png", "test/unlabelled.png")
    dataset = read_labelled_images(tmp_path).with_validation(0.5, seed=0)
    assert {split: len(examples) for split, examples in dataset.splits.items()} == {
        "train": 2,
        "validation": 1,
    }
    assert listed(dataset, tmp_path, "validation") == {"val/b/3.png": ("b",)}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["1.png"], "no subfolders"),
        (["a/1.png", "a/2.png"], "only the class 'a'"),
        (["a/1.png", "b/.hidden.png"], "No images are in .*b"),
        (["a/1.png", "b/1.png"], "none for validation"),
        (["train/a/1.png", "train/b/1.png", "val/c/1.png"], "class 'c'"),
    ],
)
def test_a_folder_that_cannot_train_is_named(tmp_path, names, cause):
    make(tmp_path / "data", *names)
    with pytest.raises(kd.InputError, match=cause):
        kd.finetune(tmp_path / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@given(st.lists(st.integers(2, 60), min_size=2, max_size=6), st.floats(0.01, 0.99), st.integers(0, 99))
def test_validation_takes_its_share_of_every_class(sizes, share, seed):
    examples = [
        Example(Path(f"{name}/{n}"), (str(name),)) for name, size in enumerate(sizes) for n in range(size)
    ]
    splits = Dataset(Path(), {"train": examples}).with_validation(share, seed).splits
    assert sorted(splits["train"] + splits["validation"]) == sorted(examples)
    assert splits == Dataset(Path(), {"train": examples}).with_validation(share, seed).splits
    held_out = Counter(labels[0] for _, labels in splits["validation"])
    for name, size in enumerate(sizes):
        assert 0 < held_out[str(name)] < size and abs(held_out[str(name)] - share * size) <= 1


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("é", "e\u0301"),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("/", "\\") + ";\n\n",
        TABLE.replace(",", "\t").replace("|", "; "),
        TABLE.replace("\n", ",,\n").replace(",c", ", c"),
        TABLE.replace("cat|dog", "dog\nb.png,cat"),
        "Age,Finding Labels,Image Index\n3,cat,a.png\n4,dog,sub/é [1].png\n5,dog|cat,b.png\n",
        "file,cat,dog\na.png,1,0\nsub/é [1].png,,TRUE\nb.png,1.0,1\n",
    ],
)
def test_tables_as_people_save_them_give_the_same(tmp_path, text):
    dataset = table(tmp_path, text)
    assert listed(dataset, tmp_path) == LISTED and dataset.multi_label


def test_options_settle_what_a_table_leaves_open(tmp_path):
    text = 'path,age,kinds,split\na.png,3,"cat,dog",train\né [1].png,4,dog,Val\n'
    dataset = table(tmp_path, text, labels=["kinds"], separator=",", image_folder=tmp_path / "sub")
    assert listed(dataset, tmp_path) == {"sub/a.png": ("cat", "dog")}
    assert listed(dataset, tmp_path, "validation") == {"sub/é [1].png": ("dog",)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.encode("cp1252"), "CSV UTF-8"),
        (TABLE.encode("utf-16"), "CSV UTF-8"),
        (TABLE.partition("\n")[2], "first line must hold"),
        ("My photos\n" + TABLE, "first line must hold"),
        (TABLE.replace("cat|dog", '"cat,dog"'), "line 4 may be one label or several"),
        (TABLE.replace("cat|dog", "cat,dog"), "line 4 has more cells"),
        (TABLE.replace("cat|dog", ""), "b.png has no label"),
        (TABLE.replace(".png", ".jpg"), "--image-folder"),
        ("path,split\na.png,train\n", "no column of labels"),
        ("path,age,kind\na.png,3,cat\n", "--label-column"),
        ("path,label,split\na.png,cat,train\na.png,cat,test\n", "second split"),
    ],
)
def test_an_ambiguous_table_is_named(tmp_path, text, cause):
    with pytest.raises(kd.InputError, match=cause):
        table(tmp_path, text)


def test_a_label_that_only_comes_with_others_keeps_a_training_image():
    labels = [("b", "z"), ("b",), ("c", "z"), ("c",)]
    dataset = Dataset(Path(), {"train": [Example(Path(str(n)), each) for n, each in enumerate(labels)]}, True)
    for seed in range(20):
        assert dataset.with_validation(0.5, seed).classes == ["b", "c", "z"]


def test_a_table_without_training_rows_is_named(tmp_path):
    with pytest.raises(kd.InputError, match="no class to train on"):
        table(tmp_path, "path,label,split\na.png,cat,val\nb.png,dog,test\n").check_classes()
