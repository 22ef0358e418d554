"""Reading the small files that people write: configs, policies, profiles and keys."""

import re
import tomllib
from pathlib import Path
from typing import Any

from phase_memory.formats.json_text import depth
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_SETTINGS_BYTES, MAX_TOML_DEPTH

_TOO_DEEP = f"is nested deeper than {MAX_TOML_DEPTH} levels, which is the limit; flatten it"
# The parser's time and memory grow with the square of a dotted key's parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}){{{MAX_TOML_DEPTH}}}", re.MULTILINE)
# What comes along when a file is pasted from a page or a chat.
_HINTS = [
    (r"(?m)^\s*```", "remove the Markdown fence"),
    ("[\xa0\u3000]", "replace its no-break or wide spaces with plain ones"),
    ("[“”‘’]", "use straight quotes"),
    (r"\r(?!\n)", "save the file with LF or CRLF line ends"),
]


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", str(path)) from None
    if len(data) > MAX_SETTINGS_BYTES:
        problem = f"is over {MAX_SETTINGS_BYTES >> 20} MiB, which is the limit"
        raise InvalidInput(problem, str(path))
    return data


def parse_toml(data: bytes, file: str) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
        if not _DEEP_KEY.search(text) and depth(tables := tomllib.loads(text)) <= MAX_TOML_DEPTH:
            return tables
        problem = _TOO_DEEP
    except UnicodeDecodeError:
        problem = "is not UTF-8; save the file as UTF-8"
    except RecursionError:
        problem = _TOO_DEEP
    except tomllib.TOMLDecodeError as error:
        hints = (f"; {hint}" for pasted, hint in _HINTS if re.search(pasted, text))
        problem = f"is not valid TOML: {error}{''.join(hints)}"
    except ValueError:
        problem = "has a number with too many digits; shorten it, or put it in quotes"
    raise InvalidInput(problem, file)
