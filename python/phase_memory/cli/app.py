"""The table of commands. Only the one that is run gets imported, which saves start-up time."""

from importlib import import_module
from typing import Annotated

import typer

from phase_memory import backend
from phase_memory.model.version import VERSION

# Each is a function or a group of commands, in a module beside this one.
_COMMANDS = {
    "init": "workspace.init",
    "scan": "scan.scan",
    "activate": "recall.activate",
    "compile": "recall.compile_package",
    "redact": "recall.redact",
    "scrub": "scrub.scrub",
    "import": "graphs.import_graph",
    "export": "graphs.export",
    "show": "graphs.show",
    "explain": "graphs.explain",
    "events": "graphs.events",
    "forget": "changes.forget",
    "label": "changes.label",
    "undo": "undo.undo",
    "doctor": "workspace.doctor",
    "backup": "backups.backup",
    "restore": "backups.restore",
    "mcp": "graphs.mcp",
    "serve": "serve.serve",
    "plugins": "workspace.plugins",
    "bench": "bench.bench",
    "profile": "changes.profile_app",
    "lifecycle": "changes.lifecycle_app",
    "review": "review.app",
    "subject": "subjects.app",
    "audit": "audit.app",
    "keys": "keys.app",
    "policy": "workspace.policy_app",
}


def build_app(wanted: str | None) -> typer.Typer:
    """The program with the `wanted` command, or with all of them if there is none by that name."""
    app = typer.Typer(
        help="Policy, review, redaction and audit for the long-term memory of AI agents.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they would print local variables, and so memory text
    )
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module, attribute = _COMMANDS[name].split(".")
        command = getattr(import_module(f"{__package__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"phase-memory {VERSION} ({backend()} backend)")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show version and backend.")
    ] = False,
) -> None:
    pass
