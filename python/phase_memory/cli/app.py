"""The table of commands. Only the one that is run gets imported, which saves start-up time."""

from importlib import import_module
from typing import Any

import click

from phase_memory import backend
from phase_memory.cli.commands import Group, command
from phase_memory.formats.printable import printable
from phase_memory.model.version import VERSION

_INTERRUPTED = 130

# By task. Each is a function or a group of commands, in a module beside this one.
TASKS = {
    "Get started": {"scan": "scan.scan", "init": "workspace.init"},
    "Recall and redact": {
        "activate": "recall.activate",
        "compile": "recall.compile_package",
        "redact": "recall.redact",
        "scrub": "scrub.scrub",
        "policy": "workspace.policy_app",
    },
    "Store and inspect memories": {
        "import": "graphs.import_graph",
        "export": "graphs.export",
        "show": "graphs.show",
        "explain": "graphs.explain",
        "events": "graphs.events",
    },
    "Change and review": {
        "forget": "changes.forget",
        "label": "changes.label",
        "review": "review.app",
        "profile": "changes.profile_app",
        "lifecycle": "changes.lifecycle_app",
    },
    "Answer requests and incidents": {
        "subject": "subjects.app",
        "undo": "undo.undo",
        "audit": "audit.app",
    },
    "Run in production": {
        "serve": "serve.serve",
        "mcp": "graphs.mcp",
        "doctor": "workspace.doctor",
        "backup": "backups.backup",
        "restore": "backups.restore",
        "keys": "keys.app",
        "plugins": "workspace.plugins",
        "bench": "bench.bench",
    },
}
_HOMES = {name: home for commands in TASKS.values() for name, home in commands.items()}


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_HOMES]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _HOMES:
            raise click.NoSuchCommand(cmd_name, possibilities=_HOMES, ctx=ctx)
        module, attribute = _HOMES[cmd_name].split(".")
        found = getattr(import_module(f"{__package__}.{module}"), attribute)
        return found if isinstance(found, Group) else command(cmd_name, found)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _HOMES))
        for task, names in TASKS.items():
            summaries = (self.get_command(ctx, name).get_short_help_str(200) for name in names)
            with formatter.section(task):
                formatter.write_dl([*zip((n.ljust(width) for n in names), summaries, strict=True)])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means that a check failed
            ctx.exit(_INTERRUPTED)
        except click.UsageError as error:  # which may quote an argument as it is
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            raise click.UsageError(printable(error.format_message()), error.ctx) from None


@click.group(cls=_Program)
@click.version_option(
    VERSION, message=f"%(prog)s %(version)s ({backend()} backend)", help="Show version and backend."
)
def app() -> None:
    """Policy, review, redaction and audit for the long-term memory of AI agents."""
