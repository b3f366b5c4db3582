"""How Numba compiles the kernels, and for which processor."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

# No reference counting: the kernels allocate nothing. No fast-math: NaN must reach the loss.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def vector_registers() -> tuple[int, int]:
    """The floats in a vector register of Numba's target, and the number of such registers."""
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512f" in features:
        return 16, 32
    if "+avx" in features:
        return 8, 16
    return 4, 32 if "+neon" in features else 16


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into its callers."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper that is too large to repeat in each caller."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached beside its source, or else in the user's cache folder."""
    # Numba keys its cache by name, and would not notice a change to a helper in another file.
    function.__qualname__ += hashlib.sha256(_SOURCES).hexdigest()[:12]
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither place can be written to.
        compiled.enable_caching()
    return compiled
