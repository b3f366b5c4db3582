"""Starting the demo's server."""

import importlib.util
import ipaddress
import os
import socket
import tempfile
import threading
import webbrowser
from pathlib import Path

from apps.console import say
from keras_densenet import InputError
from keras_densenet.utils.files import load_model


def launch(
    model: Path | None, scaling: str | None, host: str = "127.0.0.1", port: int = 7860, browser: bool = True
) -> None:
    """Serve until interrupted. Gradio reads its settings as it is imported, so that comes late."""
    with tempfile.TemporaryDirectory() as uploads:
        if importlib.util.find_spec("gradio") is None:
            raise InputError("The demo needs Gradio. Install keras-densenet's `demo` extra.")
        # Settings meant for other Gradio programs could share the page, or open folders to it.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=uploads, GRADIO_ANALYTICS_ENABLED="False")
        import uvicorn

        from apps.demo.models import Models
        from apps.demo.server import application

        models = Models(load_model(model) if model else None, scaling)
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Try --port 0.") from error
        with listener:
            listening = ipaddress.ip_address(address[0])
            name = "localhost" if listening.is_unspecified else f"[{host}]" if ":" in host else host
            app = application(models, [name, "localhost"] if listening.is_loopback else ["*"])
            say(f"Serving on {(url := f'http://{name}:{listener.getsockname()[1]}')} until Ctrl-C.")
            if browser:
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
            uvicorn.Server(config).run([listener])
