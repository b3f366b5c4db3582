"""What every command does around its work: start Keras quietly, and turn faults into one line."""

import _thread
import atexit
import gc
import importlib
import importlib.util
import os
import secrets
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer

from apps.console import complain, note

REMINDER_SECONDS = 1


@contextmanager
def running(resumable_in: Path | None = None, needs_tensorflow: bool = True) -> Iterator[None]:
    """Import Keras, and report whatever a user can cause without a traceback."""
    try:
        import_quietly("keras")
        if needs_tensorflow or importlib.util.find_spec("tensorflow"):  # Keras would import it, and loudly.
            import_quietly("tensorflow")
        from keras_densenet import DenseNetError
        from keras_densenet.training.devices import is_out_of_memory

        try:
            with _repeating_interrupts(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="PIL|pydicom")  # About metadata that is not used.
                yield
        except BrokenPipeError:
            raise
        except (DenseNetError, OSError) as error:
            _fail(error)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            _fail("Out of memory. Try a smaller batch, image or model.")
    except KeyboardInterrupt as stop:
        note(
            "Interrupted."
            + (f" To resume, repeat the command with --out {resumable_in}" if resumable_in else "")
        )
        raise typer.Exit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None


def new_run_folder(label: str) -> Path:
    """A name under runs/, random enough for runs started in one second. The run creates the folder."""
    return Path("runs", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


@contextmanager
def _repeating_interrupts() -> Iterator[None]:
    """Make SIGTERM clean up as Ctrl-C does. Both repeat, since JAX drops one while it converts an array."""
    reminders: list[threading.Timer] = []

    def interrupt(number: int, _: object) -> NoReturn:
        reminders.append(threading.Timer(REMINDER_SECONDS, _thread.interrupt_main, [number]))
        reminders[-1].start()
        raise KeyboardInterrupt(number)

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for reminder in reminders:
            reminder.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)


def _fail(problem: object) -> NoReturn:
    complain(problem)
    raise typer.Exit(1)


def import_quietly(module: str) -> None:
    if sys.modules.get(module):
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        # torch's idle threads spin long, which is slow on shared cores. With no spin, they are slow to wake.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="3000")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with native_output_silenced(), _collector_paused():
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        other = ", or choose another --backend" if module == "keras" else ""
        _fail(f"This needs {missing}, which is not installed. Run `pip install {missing}`{other}.")
    except ValueError as error:
        _fail(f"Keras does not start ({error}). Set KERAS_BACKEND or --backend to tensorflow, jax or torch.")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A backend's import makes many objects, which all stay. Searching them for garbage takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if "triton" in sys.modules:  # It comes with torch, and reports whatever is left at exit as a leak.
            atexit.register(gc.unfreeze)


@contextmanager
def native_output_silenced(descriptor: int = 2) -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor as they load, before they read any log level."""
    sys.stderr.flush()
    original = os.dup(descriptor)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
