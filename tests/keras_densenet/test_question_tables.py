"""Reading questions, splitting them by image, and cutting them into batches."""

import itertools
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_densenet as kd
from keras_densenet.data.loader import WHOLE, Shard
from keras_densenet.questions.batches import Visits, scoring_groups, training_groups
from keras_densenet.questions.dataset import ROW
from keras_densenet.questions.reading import holds_questions, read_questions
from keras_densenet.questions.scoring import commonest_answers
from keras_densenet.questions.task import QuestionsTask
from tests.made_questions import HEADINGS, made_questions, write_table

pytestmark = pytest.mark.once(on="torch")
counts = st.lists(st.integers(1, 30), min_size=1, max_size=40)


@pytest.fixture
def rows(tmp_path):
    return made_questions(tmp_path, 20)


def as_read(questions, split="train"):
    return sorted(
        (questions.paths[image].name, questions.texts[text], questions.answers[answer], questions.types[kind])
        for image, text, answer, kind in questions.split(split)
    )


def expected(rows, typed=True):
    return sorted(
        (name.removeprefix("images/"), text, answer, kind * typed) for name, text, answer, kind in rows
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def records(rows):
    return [dict(zip(HEADINGS, row, strict=True)) for row in rows]


FORMS = {
    "csv": write_table,
    "semicolons": lambda folder, rows: write_table(folder, rows, delimiter=";"),
    "tabs": lambda folder, rows: write_table(folder, rows[::-1], name="q.TSV", delimiter="\t"),
    "headings": lambda folder, rows: write_table(
        folder, rows, ("File Name", "Query", "Label", "Question Type")
    ),
    "title": lambda folder, rows: write_table(
        folder, [(), HEADINGS, *rows[:3], ("",) * 4, *rows[3:]], ["Asked"]
    ),
    "ids": lambda folder, rows: write_table(
        folder,
        [(number, row[0][7:-4], *row[1:], "other") for number, row in enumerate(rows)],
        ("question_id", "image_id", "question", "answer", "question_type", "answer_type"),
    ),
    "letter case": lambda folder, rows: write_table(
        folder, [(*rows[0][:2], rows[0][2].upper(), rows[0][3]), *rows[1:]]
    ),
    "json": lambda folder, rows: write(folder / "q.json", "\ufeff" + json.dumps(records(rows), indent=1)),
    "json in a key": lambda folder, rows: write(
        folder / "q.json", json.dumps({"info": {}, "authors": ["a"], "data": records(rows)})
    ),
    "json lines": lambda folder, rows: write(folder / "q.jsonl", "\n\n".join(map(json.dumps, records(rows)))),
    "json lines as .json": lambda folder, rows: write(
        folder / "q.json", "\n".join(map(json.dumps, records(rows)))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_questions(tmp_path, rows, form):
    table = FORMS[form](tmp_path, rows)
    assert as_read(read_questions(table)) == expected(rows)
    assert holds_questions(table, kd.Columns())


def test_a_table_without_headings_is_read_by_its_question_marks(tmp_path, rows):
    short = [(text, name, answer) for name, text, answer, _ in rows]
    assert as_read(read_questions(write_table(tmp_path, short[1:], short[0]))) == expected(rows, typed=False)


def test_a_classifiers_data_holds_no_questions(tmp_path, rows):
    table = write_table(tmp_path, [(row[0], row[2]) for row in rows], ("image", "label"))
    assert not holds_questions(table, kd.Columns()) and not holds_questions(tmp_path, kd.Columns())


def test_numbers_are_answers_however_they_are_written(tmp_path, rows):
    counted = [
        {"image": rows[0][0], "question": "How many?", "answer": each} for each in (2, 2.0, "2", 0, 3.0)
    ]
    assert read_questions(write(tmp_path / "q.json", json.dumps(counted))).answers == ["0", "2", "3"]


def test_easy_vqas_folder_is_read_with_its_own_images_for_each_split(tmp_path):
    parts = {}
    for split, count in (("train", 6), ("test", 3)):
        parts[split] = made_questions(folder := tmp_path / "easy_vqa" / "data" / split, count)
        listed = [[text, answer, int(name[7:-4])] for name, text, answer, _ in parts[split]]
        write(folder / "questions.json", json.dumps(listed))
    questions = read_questions(tmp_path / "easy_vqa")
    for split, own in parts.items():
        assert as_read(questions, split) == expected(own, typed=False)
        assert {each.path.parts[-3] for each in questions.images.splits[split]} == {split}


def test_clevrs_folder_is_read_with_its_types_and_without_its_unanswered_test_split(tmp_path, rows):
    root, parts = tmp_path / "CLEVR_v1.0", {"train": rows[:9], "val": rows[9:14], "test": rows[14:18]}
    for split, own in parts.items():
        listed = []
        for number, (name, text, answer, kind) in enumerate(own):
            index, file = int(name[7:-4]), f"CLEVR_{split}_{name[7:-4]:0>6}.png"
            (root / "images" / split).mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / name, root / "images" / split / file)
            program = [{"inputs": [], "function": step, "value_inputs": []} for step in ("scene", kind)]
            solved = {"program": program, "question_family_index": 3, "answer": answer}
            asked = {"image_index": index, "split": split, "image_filename": file, "question_index": number}
            listed.append(asked | {"question": text} | (solved if split != "test" else {}))
        content = {"info": {"split": split, "version": "1.0"}, "questions": listed}
        write(root / "questions" / f"CLEVR_{split}_questions.json", json.dumps(content))
    questions = read_questions(root)
    assert set(questions.images.splits) == {"train", "validation"}
    assert [row[1:] for row in as_read(questions, "validation")] == [
        row[1:] for row in expected(parts["val"])
    ]
    assert "CLEVR_test_questions.json, which has no answers" in questions.images.notes[0]


def test_splits_come_from_a_column_or_from_tables_side_by_side(tmp_path, rows):
    parts = {"train": rows[:9], "validation": rows[9:14], "test": rows[14:]}
    together = write_table(
        tmp_path, [(*row, split) for split in parts for row in parts[split]], (*HEADINGS, "set")
    )
    apart, *_ = [write_table(tmp_path, own, name=f"{split}.csv") for split, own in parts.items()]
    for questions, split in itertools.product(map(read_questions, (together, apart)), parts):
        assert as_read(questions, split) == expected(parts[split])


def test_held_out_splits_keep_an_image_its_copy_and_its_patient_together(tmp_path, rows):
    shutil.copy(tmp_path / "images/0.png", tmp_path / "images/19.png")
    table = write_table(tmp_path, [(*row, int(row[0][7:-4]) // 2) for row in rows], (*HEADINGS, "patient id"))
    for seed in range(5):
        task = QuestionsTask(table, kd.QuestionTraining(seed=seed))
        task.start(tmp_path / str(seed))
        split = [
            json.loads((tmp_path / f"{seed}/images.json").read_text())[f"images/{n}.png"][0]
            for n in range(20)
        ]
        assert split[::2] == split[1::2] and split[0] == split[19]
        assert set(split) == {"train", "validation", "test"}
        assert sum(task.summary()["questions"].values()) == len(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [*rows, (rows[0][0], "Why?", "", "x")], "line 61 has no answer"),
        (lambda rows: [(rows[0][0], "?", "no", "x"), *rows], "line 2 has no words"),
        (lambda rows: [(rows[0][0], "very " * 201, "no", "x"), *rows], "more than 200 words"),
        (lambda rows: [*rows, ("images/gone.png", *rows[0][1:])], "gone.png"),
        (lambda rows: [(*row[:2], "yes", "x") for row in rows], "has the answer 'yes'"),
        (lambda rows: rows[:2], "too few different images"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, rows, change, message):
    with pytest.raises(kd.InputError, match=message):
        QuestionsTask(write_table(tmp_path, change(rows)), kd.QuestionTraining())


def test_an_image_in_two_splits_or_an_unclear_column_names_the_option(tmp_path, rows):
    leaky = write_table(
        tmp_path, [(*row, "train" if n else "test") for n, row in enumerate(rows)], (*HEADINGS, "split")
    )
    with pytest.raises(kd.InputError, match=r"line 3 puts .*0.png in a second split.*--split-column none"):
        read_questions(leaky)
    assert as_read(read_questions(leaky, kd.Columns(split="none"))) == expected(rows)
    unclear = write_table(tmp_path, rows, ("image", "question", "first", "second"))
    with pytest.raises(kd.InputError, match="--answer-column"):
        read_questions(unclear)
    assert as_read(read_questions(unclear, kd.Columns(answer="first", type="second"))) == expected(rows)
    with pytest.raises(kd.InputError, match="line 3 is not valid JSON"):
        read_questions(write(tmp_path / "q.jsonl", '{"a": 1}\n{"a": 2}\n{"a": \n'))


@given(counts, st.integers(1, 9), st.sampled_from([2, 4, 16]), st.sampled_from([WHOLE, Shard(0, 1, 2)]))
def test_training_steps_have_one_shape_and_only_real_questions_about_their_images(counts, most, size, shard):
    images = np.repeat(np.arange(len(counts)), counts)
    visits = Visits.of(images, most)
    steps = -(-len(visits.sizes) // size)
    plan = list(itertools.islice(training_groups(images, visits, size, 0, 0, shard), 2 * steps))
    groups = [group for step in plan for group in step]
    assert visits.sizes.max() <= most and len({(len(each.images), len(each.rows)) for each in groups}) == 1
    assert all((each.images[each.slots] == images[each.rows]).all() for each in groups)
    first_epoch = groups[: len(groups) // 2]
    assert {image for each in first_epoch for image in each.images} == set(images)
    assert len({row for each in first_epoch for row in each.rows}) >= len(images) - len(first_epoch) * (
        most - 1
    )
    resumed = next(training_groups(images, visits, size, 0, 1, shard))
    assert [each.rows.tolist() for each in resumed] == [each.rows.tolist() for each in plan[steps]]


def test_two_processes_share_out_the_steps_of_one():
    images = np.repeat(np.arange(9), np.arange(1, 10))
    whole, *parts = (
        next(training_groups(images, Visits.of(images, 4), 4, 0, 0, shard))
        for shard in (Shard(0, 1, 2), Shard(0, 2, 2), Shard(1, 2, 2))
    )
    assert [each.rows.tolist() for each in whole] == [each.rows.tolist() for (each,) in parts]


@given(counts, st.integers(1, 5), st.integers(1, 40))
def test_scoring_takes_every_question_once_and_an_image_that_fits_once(counts, most_images, most_questions):
    images = np.repeat(np.arange(len(counts)), counts)
    groups = list(scoring_groups(images, most_images, most_questions))
    assert np.concatenate([each.rows for each in groups]).tolist() == list(range(len(images)))
    assert all(len(each.images) <= most_images and len(each.rows) <= most_questions for each in groups)
    assert all((each.images[each.slots] == images[each.rows]).all() for each in groups)
    loads = Counter(image for each in groups for image in each.images)
    assert all(loads[image] == 1 for image, count in enumerate(counts) if count <= most_questions)


@given(st.lists(st.tuples(st.just(0), st.integers(0, 3), st.integers(0, 3), st.just(0)), min_size=1))
def test_the_blind_guess_is_a_commonest_answer_to_the_same_text_or_else_to_any(known):
    asked = np.array([(0, text, 0, 0) for text in range(5)], ROW)
    for text, guess in enumerate(commonest_answers(np.array(known, ROW), asked)):
        seen = Counter(row[2] for row in known if row[1] == text) or Counter(row[2] for row in known)
        assert seen[guess] == max(seen.values())
