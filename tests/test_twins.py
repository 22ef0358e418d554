import inspect
import os

import pytest

import phase_memory
from phase_memory import _kernels
from phase_memory._kernels import pure


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_the_twin_asked_for_is_the_twin_that_runs():
    assert phase_memory.backend() == os.environ.get("PHASE_MEMORY_BACKEND", "rust")


def test_an_unknown_twin_is_refused():
    with pytest.raises(phase_memory.ConfigError, match="'rust' or 'python'"):
        _kernels.load("go")


def test_the_stub_has_every_name_of_the_extension():
    assert sorted(_kernels.load("rust").__all__) == sorted(pure.__all__)


@pytest.mark.parametrize("name", pure.__all__)
def test_twins_have_the_same_signatures(name):
    defined, native = getattr(pure, name), getattr(_kernels.load("rust"), name)
    if name != "Chunk":  # only the fast path makes one
        assert parameters(native) == parameters(defined)
    for method, function in inspect.getmembers(defined, inspect.isfunction):
        if not method.startswith("_"):
            assert parameters(getattr(native, method)) == parameters(function)
