import ast
from importlib import import_module
from pathlib import Path

import pytest

import phase_memory.integrations

PUBLIC = ("phase_memory", "phase_memory.guard", "phase_memory.ports")
# A folder of Markdown is also a file format, and its reader stands once for both uses.
THEIR_OWN = (
    "phase_memory.integrations.",
    "phase_memory.formats.folder",
    "phase_memory.formats.front_matter",
)
FOLDER = Path(phase_memory.integrations.__file__).parent
# The MCP server serves a stored graph, and so is no wrapper of a backend.
WRAPPERS = sorted(each.parent.name for each in FOLDER.glob("*/__init__.py"))
WRAPPERS.remove("mcp")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_imports_only_public_names(wrapper):
    imported = {
        (getattr(statement, "module", None) or alias.name, alias.name)
        for source in (FOLDER / wrapper).glob("*.py")
        for statement in ast.walk(ast.parse(source.read_text()))
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
    }
    ours = {each for each in imported if each[0].split(".")[0] == "phase_memory"}
    core = {each for each in ours if not ".".join(each).startswith(THEIR_OWN)}
    assert core
    assert core <= {(module, name) for module in PUBLIC for name in import_module(module).__all__}
