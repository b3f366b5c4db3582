import os
import re
import shutil
import signal
import socket
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import keras_densenet as kd
from apps.demo.board import Board
from keras_densenet.models.spec import spec_of
from keras_densenet.utils.files import save_model
from tests.helpers import ROOT, disturb, pixels, start_python

pytestmark = pytest.mark.once(on="torch")
MARKUP = ["<img src=x onerror='document.title=1'>", "**bold**", "[a](b)"]
expect.set_options(timeout=60_000)


@contextmanager
def serving(*arguments, **environment):
    process = start_python("-m", "apps", "demo", *arguments, "--port", 0, "--no-browser", **environment)
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert url, process.communicate()
        with httpx.Client(base_url=url[0], timeout=100, trust_env=False) as client:
            client.get("/").raise_for_status()
            yield client
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "Interrupted.\n")
    finally:
        process.kill()


@contextmanager
def browsing(client, width):
    """A page that must ask for nothing but its own server's files, and fit the window's width."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        outside = []
        page.route(
            lambda url: not url.startswith(str(client.base_url)),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(str(client.base_url))
        yield page
        assert not outside
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    Image.fromarray(pixels(40, 50, 3).astype("uint8")).save(folder / "photo.png")
    (folder / "<b>notes.png").write_text("no image")
    return folder


@pytest.fixture(scope="module")
def model():
    return disturb(kd.DenseNet((1, 1), 4, input_shape=(32, 32, 3), classes=3, labels=MARKUP))


@pytest.fixture(scope="module")
def classifying(model, files):
    save_model(model, files / "model.keras")
    with serving(files / "model.keras", GRADIO_ALLOWED_PATHS=str(files)) as client:
        yield client


def post(client, route, file, **fields):
    return client.post(route, files={"image": (file.name, file.read_bytes())}, data=fields)


def test_the_http_call_gives_what_classify_gives(classifying, model, files):
    (expected,) = kd.classify(model, [files / "photo.png"])
    found = post(classifying, "/classify", files / "photo.png").json()["predictions"]
    assert found == [pytest.approx(vars(each), abs=1e-5) for each in expected.predictions]
    refused = post(classifying, "/classify", files / "<b>notes.png")
    assert refused.status_code == 400
    assert refused.json()["detail"].startswith("<b>notes.png is not an image in a known format")


def test_it_serves_no_other_file_takes_no_large_one_and_answers_to_no_other_name(classifying, files):
    for path in (files / "photo.png", ROOT / "README.md", classifying.base_url):
        assert classifying.get(f"/gradio_api/file={path}").status_code == 403
    address = {"path": str(classifying.base_url), "meta": {"_type": "gradio.FileData"}}
    call = {"data": [address], "fn_index": 0, "session_hash": "a"}
    assert classifying.post("/gradio_api/queue/join", json=call).status_code == 403
    for route, field in (("/classify", "image"), ("/gradio_api/upload", "files")):
        assert classifying.post(route, files={field: bytes(66 * 2**20)}).status_code == 413
    assert classifying.get("/", headers={"host": "other.invalid"}).status_code == 400
    assert not classifying.get("/config").json()["analytics_enabled"]


@pytest.mark.slow
def test_on_a_phone_labels_stay_text_and_a_bad_file_gets_its_message(classifying, files):
    with browsing(classifying, 390) as page:
        page.locator("input[type=file]").set_input_files(files / "photo.png")
        for label in MARKUP:
            expect(page.locator("#labels")).to_contain_text(label)
        first = page.locator("#grad-cam img").get_attribute("src")
        page.locator("#labels label").last.click()
        expect(page.locator("#grad-cam img")).not_to_have_attribute("src", first)
        page.get_by_role("button", name="Clear").click()
        page.locator("input[type=file]").set_input_files(files / "<b>notes.png")
        expect(page.get_by_label("Problem")).to_have_value(re.compile(r"^[^/]*notes\.png is not an image"))
        expect(page.locator("#grad-cam img, #labels label")).to_have_count(0)
        assert page.title() == "keras-densenet"


@pytest.mark.slow
def test_a_scene_is_edited_by_clicks_and_the_answers_follow():
    with serving() as client, browsing(client, 1280) as page:

        def click(x, y):
            image = page.locator("#scene img")
            before, box = image.get_attribute("src"), image.bounding_box()
            side = min(box["width"], box["height"])
            place = zip(("x", "y"), ("width", "height"), (x, y), strict=True)
            image.click(position={a: (box[b] - side) / 2 + (c + 0.5) / 75 * side for a, b, c in place})
            expect(image).not_to_have_attribute("src", before)

        def ask(question):
            page.get_by_label("Question").fill(question)
            page.get_by_label("Question").press("Enter")

        def both_say(answer):
            expect(page.get_by_label("The true answer")).to_have_value(answer)
            expect(page.get_by_label("The model's answer")).to_have_value(re.compile(rf"^{answer} \("))

        ask("Which shape is the BLUE thing")
        both_say("circle")
        blue = Board.random(75, seed=0).centres[2]
        click(*blue)
        click(*blue)
        both_say("square")
        ask("is the blue object at the top?")
        both_say("yes")
        click(20, 65)
        both_say("no")
        expect(page.locator("#looked img")).to_be_visible()
        ask("<i>why?</i>")
        expect(page.get_by_label("Problem")).to_have_value(re.compile("Cannot read the question '<i>why"))
        expect(page.get_by_label("The model's answer")).to_have_value("")
        question = "what shape is the object closest to the red one?"
        assert post(client, "/ask", ROOT / "docs/scene.png", question=question).json()["probability"] > 0.9


@pytest.mark.slow
def test_a_model_of_words_gets_a_page_and_a_call_of_its_own(questions_run, words_model):
    image, question = next(questions_run.glob("*/0.png")), f"{spec_of(words_model).vocabulary[1]}?"
    expected = kd.ask(words_model, image, question)
    with serving(questions_run / "run/model.keras") as client, browsing(client, 1280) as page:
        assert post(client, "/ask", image, question=question).json()["answer"] == expected.answer
        page.locator("input[type=file]").set_input_files(image)
        expect(page.locator("a[download]")).to_be_visible()
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Ask").click()
        expect(page.get_by_label("The model's answer")).to_have_value(re.compile(f"^{expected.answer} "))


def test_a_port_in_use_is_one_message(command, classifier_file, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, messages = command("demo", classifier_file, "--port", taken.getsockname()[1])
    assert status == 1 and messages.startswith("Error: Cannot listen") and messages.count("\n") == 1


@given(st.lists(st.tuples(st.integers(0, 449), st.integers(0, 449)), max_size=60))
def test_no_clicks_make_a_scene_that_the_generator_could_not(clicks):
    board = Board(np.array([(5 + 12 * i, 30) for i in range(6)]), np.zeros(6, bool), 75, selected=0)
    for click in clicks:
        with suppress(kd.InputError):
            board = board.clicked(*click)
    distances = np.linalg.norm(board.centres[:, None] - board.centres, axis=-1)
    assert distances[np.triu_indices(6, 1)].min() >= 10
    assert 5 <= board.centres.min() <= board.centres.max() < 70
