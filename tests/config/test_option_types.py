import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field, TypeAdapter, ValidationError

from phase_memory import ConfigError
from phase_memory.config.plugins import read_option
from phase_memory.config.workspace import create_workspace

ANNOTATIONS = [
    *(str, int, float, bool, Path, Path | None, Path | str, int | float, float | None, int | str),
    *(list, list[str], list[Path], Sequence[str], Sequence[float], tuple[str, ...]),
    *(dict[str, list[str]], Mapping[str, str] | None, Sequence[str] | Mapping[str, Sequence[str]]),
    *(Literal["a"], Annotated[int, Field(gt=1)], list[Annotated[str, Field(min_length=2)]]),
]
SCALARS = ["", "a", "5", "true", "hush", 0, 1, 2.0, 2.5, True]
VALUES = [*SCALARS, [], {}, *(v for s in SCALARS for v in ([s], ["a", s], {"k": s}, {"k": [s]}))]


@pytest.mark.parametrize("annotation", ANNOTATIONS, ids=str)
def test_an_option_is_read_as_pydantic_reads_it_and_no_error_quotes_it(annotation):
    adapter = TypeAdapter(annotation)
    for value in VALUES:
        try:
            expected = adapter.validate_python(value)
        except ValidationError:
            with pytest.raises(ConfigError, match=r"^option 'o'(, item \d|, key 'k')*: ") as raised:
                read_option("o", annotation, value)
            assert "hush" not in str(raised.value)
        else:
            assert repr(read_option("o", annotation, value)) == repr(expected)


def test_the_config_that_init_writes_needs_no_pydantic(tmp_path):
    create_workspace(tmp_path, "ops")
    code = """
import sys, phase_memory
phase_memory.Runtime.from_config("phase-memory.toml").close()
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
