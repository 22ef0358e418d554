"""Reads the source with griffe, which imports nothing, so no extra or plugin needs installing."""

from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))

_loader = griffe.GriffeLoader(search_paths=[ROOT / "python", *PLUGINS], allow_inspection=False)


def find(path: str) -> Any:
    """The definition of a dotted name, or of an entry point's `module:name`."""
    path = path.replace(":", ".")
    package = path.partition(".")[0]
    for needed in ("phase_memory", package):
        if needed not in _loader.modules_collection:
            _loader.load(needed, try_relative_path=False)
    return definition(_loader.modules_collection[path])


def definition(member: griffe.Object | griffe.Alias) -> Any:
    return member.final_target if isinstance(member, griffe.Alias) else member


def doc(thing: griffe.Object | str) -> str:
    found = find(thing) if isinstance(thing, str) else thing
    return found.docstring.value if found.docstring else ""


def constructor(thing: griffe.Class) -> griffe.Function | None:
    found = thing.all_members.get("__init__")
    return definition(found) if found else None
