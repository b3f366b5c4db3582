"""The web application: the pages, the two HTTP calls, and the limits on what a visitor can make it do."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import gradio as gr
from fastapi import Depends, FastAPI, Form, HTTPException, Request, UploadFile
from gradio_client.utils import is_http_url_like
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from apps.demo.models import Models
from apps.demo.uploads import classifier_page, question_page
from apps.options import given
from keras_densenet import DenseNetError

MAX_UPLOAD_MB = 64
CACHE_SECONDS = 3600
CSS = """
.gradio-container { max-width: 1100px !important; width: 100%; margin: auto; }
#scene img { cursor: pointer; image-rendering: pixelated; }
#labels .wrap { flex-direction: column; }
input[role=combobox], input[role=listbox] { padding-right: 24px; text-overflow: ellipsis; }
@media (max-width: 600px) { .app { padding: 8px !important; } }
.problem textarea { color: var(--error-text-color); }
"""


def application(models: Models, hosts: list[str]) -> FastAPI:
    """`hosts` are the names it answers to, so that another site cannot give its own name our address."""
    app = FastAPI(openapi_url=None)  # Its documentation page would load scripts from the network.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=(MAX_UPLOAD_MB + 1) * 2**20)

    def classify(image: UploadFile) -> dict[str, Any]:
        with _as_file(image) as path:
            return given(**models.classify(path)[0])

    def ask(image: UploadFile, question: Annotated[str, Form()]) -> dict[str, Any]:
        with _as_file(image) as path:
            return models.ask(path, question)[0]

    if models.classifies:
        app.post("/classify")(classify)
    if models.takes_scenes or models.reads_words:
        app.post("/ask")(ask)
    return gr.mount_gradio_app(
        app,
        _pages(models),
        "/",
        app_kwargs={"dependencies": [Depends(_refuse_outside_files)], "openapi_url": None},
        max_file_size=MAX_UPLOAD_MB * 2**20,
        css=CSS,
        footer_links=[],
        **dict.fromkeys(("show_error", "run_history", "enable_monitoring", "ssr_mode", "mcp_server"), False),
    )


def _pages(models: Models) -> gr.Blocks:
    with gr.Blocks(
        title="keras-densenet", analytics_enabled=False, delete_cache=(CACHE_SECONDS,) * 2
    ) as page:
        gr.Markdown("# keras-densenet")
        if models.takes_scenes:
            from apps.demo.scenes import scene_page  # It needs TensorFlow.

            with gr.Tab("Sort-of-CLEVR"):
                scene_page(models, page)
        if models.classifies:
            with gr.Tab("Photos" if models.model is None else "Classify"):
                classifier_page(models)
        if models.reads_words:
            with gr.Tab("Ask"):
                question_page(models)
    return page


@contextlib.contextmanager
def _as_file(upload: UploadFile) -> Iterator[Path]:
    """The upload under the last part of its own name, which messages use."""
    name = PureWindowsPath(upload.filename or "").name.replace("\0", "").strip(".")[-50:] or "image"
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, name)).open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        try:
            yield path
        except DenseNetError as error:
            raise HTTPException(400, str(error)) from error


async def _refuse_outside_files(request: Request) -> None:
    """Gradio would download, and pass on, any address that is given in place of a file."""

    def check(fields: dict[str, Any]) -> None:
        if is_http_url_like(fields.get("path")) or is_http_url_like(fields.get("path_or_url")):
            raise HTTPException(403, "The demo reads only files that are uploaded to it.")

    check(request.path_params)
    if not request.headers.get("content-type", "").startswith("multipart/"):
        with contextlib.suppress(ValueError):
            json.loads(await request.body(), object_hook=check)
