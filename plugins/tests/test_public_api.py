import ast
from importlib import import_module
from pathlib import Path

PUBLIC = {"phase_memory", "phase_memory.audit", "phase_memory.ports", "phase_memory.policy"}


def test_plugins_import_only_public_names():
    imported = set()
    for source in Path(__file__).parents[1].glob("*/phase_memory_*/**/*.py"):
        for statement in ast.walk(ast.parse(source.read_text())):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                module = getattr(statement, "module", None)
                imported |= {(module or alias.name, alias.name) for alias in statement.names}
    ours = {(module, name) for module, name in imported if module.split(".")[0] == "phase_memory"}
    assert ours
    assert ours <= {(module, name) for module in PUBLIC for name in import_module(module).__all__}
