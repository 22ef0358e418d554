"""Chooses between the Rust extension and its pure-Python twin.

Call a kernel as `_kernels.active.name(...)`, and keep no reference to it, so that `using`
can switch twins.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from phase_memory.model.errors import ConfigError

_MODULES = {"rust": "phase_memory._native", "python": "phase_memory._kernels.pure"}


def load(name: str) -> ModuleType:
    """Import the twin called `rust` or `python`."""
    if name not in _MODULES:
        raise ConfigError(f"PHASE_MEMORY_BACKEND is {name!r}; set it to 'rust' or 'python'")
    try:
        return import_module(_MODULES[name])
    except Exception as error:
        raise ConfigError(
            f"the {name} backend cannot be loaded ({error}); reinstall phase-memory for this "
            "Python and platform, or set PHASE_MEMORY_BACKEND=python to run far slower without Rust"
        ) from error


def _choose() -> ModuleType:
    return load(os.environ.get("PHASE_MEMORY_BACKEND") or ("rust" if _has_rust() else "python"))


def _has_rust() -> bool:
    """Whether the extension was installed, even if broken or built for another platform."""
    if find_spec(_MODULES["rust"]):
        return True
    return any(
        file.suffix in (".so", ".pyd") for file in Path(__file__).parents[1].glob("_native.*")
    )


if TYPE_CHECKING:
    from phase_memory._kernels import pure as active
else:
    active = _choose()

__all__ = ["active", "backend", "load", "threads", "using"]


def backend() -> str:
    """The twin in use: `rust` or `python`."""
    return "rust" if active.__name__ == _MODULES["rust"] else "python"


def threads() -> int:
    """How many threads bulk work may use: `PHASE_MEMORY_THREADS`, else one for each core."""
    wanted = os.environ.get("PHASE_MEMORY_THREADS", "")
    return (int(wanted) if wanted.isdecimal() else 0) or os.cpu_count() or 1


@contextmanager
def using(name: str) -> Iterator[None]:
    """Switch the whole process to one twin, to compare them. Build runtimes inside the block."""
    previous = active
    globals()["active"] = load(name)
    try:
        yield
    finally:
        globals()["active"] = previous
