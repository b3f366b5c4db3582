import contextlib
import json
import runpy
import shutil
import zlib
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_densenet as kd
from keras_densenet.classifier.task import ClassifierTask
from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.data.sources import read_labelled_images
from keras_densenet.data.splitting import with_validation
from tests.helpers import pixels

pytestmark = pytest.mark.once

TABLE = "path,label\na.png,cat\nsub/é [1].png,dog\nb.png,cat|dog\n"
LISTED = {"a.png": ("cat",), "b.png": ("cat", "dog"), "sub/é [1].png": ("dog",)}


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(root / name, "PNG")


def listed(dataset, root, split="train"):
    return {path.relative_to(root).as_posix(): labels for path, labels, *_ in dataset.splits[split]}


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
    dataset = with_validation(read_labelled_images(tmp_path), 0.5, 0, {})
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
    splits = with_validation(Dataset(Path(), {"train": examples}), share, seed, {}).splits
    assert sorted(splits["train"] + splits["validation"]) == sorted(examples)
    assert splits == with_validation(Dataset(Path(), {"train": examples}), share, seed, {}).splits
    held_out = Counter(labels[0] for _, labels, *_ in splits["validation"])
    for name, size in enumerate(sizes):
        assert 0 < held_out[str(name)] < size and abs(held_out[str(name)] - share * size) <= 1


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.partition("\n")[2],
        "My photos\n\nExported by,me,today\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(".png", "").replace("sub/", ""),
        TABLE.replace(".png", ".PNG"),
        TABLE.replace("cat\n", "cat\0\n"),
        TABLE.replace("cat|dog", "\"['cat', 'dog']\""),
        ",path,label\n0,a.png,cat\n1,sub/é [1].png,dog\n2,b.png,cat|dog\n",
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
        assert with_validation(dataset, 0.5, seed, {}).classes == ["b", "c", "z"]


def test_a_table_without_training_rows_is_named(tmp_path):
    with pytest.raises(kd.InputError, match="no class to train on"):
        table(tmp_path, "path,label,split\na.png,cat,val\nb.png,dog,test\n").check_classes()


def noise(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(4, 5, 3, seed=zlib.crc32(name.encode())).astype("uint8")).save(
            root / name, "PNG"
        )


def summary_of(data, **columns):
    return ClassifierTask(data, kd.Finetuning(), kd.Columns(**columns)).summary()


def pets(root, headings, *cells, name="t.csv", path="images/{}.png", **columns):
    """A table of 20 rows, whose columns after the path repeat the given cells. Returns how it is read."""
    noise(root, *(path.format(index) for index in range(20)))
    rows = [
        ",".join([path.format(index), *(each[index % len(each)] for each in cells)]) for index in range(20)
    ]
    (root / name).write_text("\n".join([headings, *rows]), "utf-8")
    return summary_of(root / name, **columns)


KINDS = ["cat", "dog"]


def last_row(odd, *usual):
    return [*(usual * 20)[:19], odd]


def test_every_published_layout_is_read_rightly_or_refused_by_name(shared, tmp_path):
    runpy.run_path(str(shared / "cases" / "layouts.py"))["write"](tmp_path)
    cases = sorted(tmp_path.iterdir())
    assert len(cases) >= 18
    for case in cases:
        expected = json.loads((case / "expected.json").read_text())
        data, *words = expected["arguments"]
        options = list(zip(words[::2], words[1::2], strict=True))
        labels = [value for name, value in options if name == "--label-column"]
        uncertain = dict(options).get("--uncertain")
        try:
            found = summary_of(case / data, labels=labels, uncertain=uncertain)
        except kd.InputError as error:
            assert expected["refusal"] and expected["refusal"] in str(error).replace(str(case), ""), case.name
            continue
        assert expected["reads"], case.name
        assert found["splits"].items() >= expected["reads"].pop("splits", {}).items(), case.name
        assert found.items() >= expected["reads"].items(), case.name


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        (
            "file,kind,Usage",
            [KINDS, ["Training"] * 6 + ["PublicTest"] * 2 + ["Dev"] * 2],
            {"splits": {"train": 12, "validation": 4, "test": 4}},
        ),
        (
            "file,kind,is_valid",
            [KINDS, ["False"] * 8 + ["True"] * 2],
            {"splits": {"train": 16, "validation": 4}},
        ),
        ("file,vehicle", [["train", "bus"]], {"classes": ["bus", "train"]}),
        ("file,lesion", [["mole", "wart"]], {"classes": ["mole", "wart"], "groups": 0}),
        ("file,PatientID,kind", [list("1122334455"), KINDS], {"classes": KINDS, "groups": 5}),
        ("file,cat,dog", [["1", "0"], ["0", "1"]], {"classes": KINDS, "multi_label": False}),
        (
            "file,A,B,site",
            [["yes", "no"], ["yes", "yes", "no"], ["Oslo"]],
            {"classes": ["A", "B"], "multi_label": True},
        ),
        ("file,grade", [["-1", "0", "1"]], {"classes": ["-1", "0", "1"]}),
        ("file,label", [["hot dog", "dog"]], {"classes": ["dog", "hot dog"]}),
    ],
)
def test_a_column_is_known_by_what_it_holds(tmp_path, headings, cells, expected):
    assert pets(tmp_path, headings, *cells).items() >= expected.items()


@pytest.mark.parametrize(
    ("headings", "cells", "cause"),
    [
        ("file,label,fold", [KINDS, list("01234")], "--split-column"),
        ("file,label,a,b", [KINDS, ["train", "test"], ["val", "train"]], "--split-column"),
        ("file,label,set", [KINDS, last_row("tarin", "train", "val")], "line 21"),
        ("file,label", [last_row("cat|dog", *KINDS)], "line 21.*--multi-label"),
        ("file,label", [last_row("dgo", *KINDS)], "'dgo', as for .*19.png"),
        ("file,label", [last_row("Dog", *KINDS)], "one way"),
        ("file,label", [last_row("N/A", *KINDS)], "line 21"),
        ("file,a,b", [last_row("2", "0", "1"), ["1", "1", "0"]], "line 21"),
        ("file,a", [["1.0", "0.0", "-1.0"]], "--uncertain"),
        ("file,age", [[f"{index}.5" for index in range(20)]], "measurements"),
        ("file,other,label", [[f"images/{19 - index}.png" for index in range(20)], KINDS], "--path-column"),
    ],
)
def test_two_readings_or_one_odd_row_are_named(tmp_path, headings, cells, cause):
    with pytest.raises(kd.InputError, match=cause):
        pets(tmp_path, headings, *cells)


def test_uncertain_labels_count_as_told(tmp_path):
    for uncertain, count in (("0", 5), ("1", 10), ("ignore", 5)):
        found = pets(tmp_path, "file,a,b", ["1", "-1", "0", ""], ["1", "1", "0"], uncertain=uncertain)
        assert sum(found["class_counts"]["a"].values()) == count
    dataset = read_labelled_images(tmp_path / "t.csv", kd.Columns(uncertain="ignore"))
    assert sum(example.unknown == ("a",) for example in dataset.splits["train"]) == 5


def test_splits_are_found_in_paths_in_neighbouring_tables_and_inside_classes(tmp_path):
    pets(tmp_path / "a", "file,label", KINDS, name="valid.csv", path="v{}.png")
    assert pets(tmp_path / "a", "file,label", KINDS, name="train.csv")["splits"] == {
        "train": 20,
        "validation": 20,
    }
    names = [
        f"{kind}/{split}/{index}.png" for kind in KINDS for split in ("train", "val") for index in range(2)
    ]
    noise(tmp_path / "b", *names)
    (tmp_path / "t.csv").write_text("".join(f"b/{name},{name[:3]}\n" for name in names))
    for data in ("b", "t.csv"):
        assert summary_of(tmp_path / data)["splits"] == {"train": 4, "validation": 4}


@pytest.mark.parametrize("way", ["copy", "link", "other format"])
def test_an_image_in_two_splits_is_refused(tmp_path, way):
    noise(tmp_path, "train/a/1.png", "train/b/2.png", "val/a/3.png")
    source, twin = tmp_path / "train/b/2.png", tmp_path / "val/a/twin.bmp"
    {
        "copy": lambda: shutil.copy(source, twin),
        "link": lambda: twin.symlink_to(source),
        "other format": lambda: Image.open(source).save(twin),
    }[way]()
    with pytest.raises(kd.InputError, match=r"twin\.bmp \(validation\) and .*2\.png \(train\)"):
        summary_of(tmp_path)


def test_a_link_cannot_pull_one_class_into_another(tmp_path):
    noise(tmp_path, "a/1.png", "a/2.png", "b/3.png", "b/4.png")
    (tmp_path / "a" / "more").symlink_to("../b")
    with pytest.raises(kd.InputError, match="one file, in two classes"):
        summary_of(tmp_path)


@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.integers(0, 40), st.sampled_from("ab")), min_size=8, max_size=40
    ),
    st.integers(0, 9),
)
def test_the_automatic_split_parts_no_patient_and_no_copies(rows, seed):
    examples = [
        Example(Path(str(n)), (label,), groups=(f"patient {patient}",))
        for n, (patient, _, label) in enumerate(rows)
    ]
    pictures = {Path(str(n)): f"hash {picture}" for n, (_, picture, _) in enumerate(rows)}
    dataset = Dataset(Path(), {"train": examples})
    with contextlib.suppress(kd.InputError):
        dataset = with_validation(dataset, 0.3, seed, pictures)
    keys = [
        {key for each in split for key in (*each.groups, pictures[each.path])}
        for split in dataset.splits.values()
    ]
    assert len(keys) == 1 or not keys[0] & keys[1]
    assert sorted(each for _, each in dataset.examples()) == sorted(examples) and set(dataset.classes) == {
        row[2] for row in rows
    }


def test_split_folders_may_have_a_prefix_and_shards_are_no_classes(tmp_path):
    noise(
        tmp_path / "a",
        *(f"signs_train/signs_train/{kind}/{n}.png" for kind in KINDS for n in "12"),
        "signs_test/5.png",
    )
    assert summary_of(tmp_path / "a")["classes"] == KINDS
    noise(tmp_path / "b", *(f"images_00{part}/images/{part}{n}.png" for part in "12" for n in "12"))
    with pytest.raises(kd.InputError, match="Give a table"):
        summary_of(tmp_path / "b")


def test_a_neighbouring_table_needs_labels_and_may_spell_them_otherwise(tmp_path):
    pets(tmp_path, "file,a,b", ["1", "0"], ["0", "1"], name="val.csv", path="v{}.png")
    with contextlib.suppress(kd.InputError):
        pets(tmp_path, "file,a,b", ["0"], ["0"], name="test.csv", path="t{}.png")
    found = pets(tmp_path, "file,a,b", ["1.0", "0.0", "", "1.0"], ["0.0", "1.0", "1.0", ""], name="train.csv")
    assert found["splits"] == {"train": 20, "validation": 20} and "test.csv" in found["notes"][0]
    pets(tmp_path / "one", "file,a", ["1.0", "0.0"], name="valid.csv", path="v{}.png")
    found = pets(tmp_path / "one", "file,a", ["1.0", "0.0", "-1.0", ""], name="train.csv", uncertain="0")
    assert found["class_counts"] == {
        "0": {"train": 15, "validation": 10},
        "1": {"train": 5, "validation": 10},
    }


def test_a_missing_patient_is_no_group(tmp_path):
    assert pets(tmp_path, "file,label,patient", KINDS, ["NA", "-1", "", "7", "8"])["groups"] == 2
