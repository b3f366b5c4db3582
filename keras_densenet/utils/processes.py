"""Child processes that never outlive their parent, even after kill -9, and the addresses of peers."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from keras_densenet.errors import InputError

ENDED_BY_SIGNAL = "the process was ended by signal"


@contextmanager
def child_process(
    module: str, arguments: Sequence[object], log: Path, environment: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module, which must call `exit_with_parent`, with its output going to `log`."""
    # -P keeps the working directory's files from being imported; the child sees what we see.
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    import_path = os.pathsep.join(filter(None, sys.path))
    package_root = str(Path(__file__).parents[2])
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTHONPATH": import_path + os.pathsep + package_root, **environment},
            start_new_session=True,  # Ctrl-C is for the parent, and must not look like a failure.
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def exit_with_parent() -> None:
    """End this process when the pipe on its standard input closes, which the parent's death causes."""
    # On Windows, a pending read on standard input blocks any library that inspects it while loading.
    pipe = os.dup(0)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def cause_of_exit(process: subprocess.Popen[bytes], log: Path) -> str:
    """Why a child ended badly, in one line."""
    if process.returncode < 0:
        return f"{ENDED_BY_SIGNAL} {-process.returncode}, perhaps for lack of memory"
    lines = log.read_text("utf-8", errors="replace").strip().splitlines()
    return lines[-1][:300] if lines else f"the process exited with status {process.returncode}"


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"An address has the form host:port, as in 127.0.0.1:8470, not {address!r}.")
    return host, int(port)


def usable_cores() -> list[int]:
    return (
        sorted(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else list(range(os.cpu_count() or 1))
    )
