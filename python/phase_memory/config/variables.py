"""`${NAME}` in a config's strings reads the environment, and `$${NAME}` stands for itself."""

import os
import re
from functools import partial
from typing import Any

from phase_memory.model.errors import ConfigError

# Near misses match too. As plain text, a label such as "${DENIED:-secret}" would deny nothing.
_REFERENCE = re.compile(r"\$(?P<escaped>\$?)\{(?:(?P<name>[A-Za-z_]\w*)\}|[\s{]*[A-Za-z_])")


def expand_variables(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: expand_variables(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, key) for item in value]
    return _REFERENCE.sub(partial(_look_up, key), value) if isinstance(value, str) else value


def _look_up(key: str, reference: re.Match[str]) -> str:
    if reference["escaped"]:
        return reference[0][1:]
    if not (name := reference["name"]):
        raise ConfigError(
            f"{key!r} has a ${{ that is no plain variable; write ${{NAME}}, with no default and "
            "no spaces, or $${ for those very characters"
        )
    # An empty label or tenant would quietly lift a restriction.
    if not (value := os.environ.get(name)):
        raise ConfigError(f"${{{name}}} is unset or empty; set that environment variable")
    return value
