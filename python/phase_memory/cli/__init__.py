"""The `phase-memory` command."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from phase_memory import backend
from phase_memory.cli import audit, bench, changes, graphs, policy, recall, review, scrub, workspace
from phase_memory.cli.terminal import note
from phase_memory.model.errors import ConfigError, Denied, InvalidInput, PhaseMemoryError

FAILED, BAD_INPUT, REFUSED = 1, 2, 3

app = typer.Typer(
    help="Policy, review, redaction and audit for the long-term memory of AI agents.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so memory text
)
app.command()(workspace.init)
app.command()(recall.activate)
app.command("compile")(recall.compile_package)
app.command()(recall.redact)
app.command()(scrub.scrub)
app.command("import")(graphs.import_graph)
app.command()(graphs.export)
app.command()(graphs.show)
app.command()(graphs.explain)
app.command()(graphs.events)
app.command()(changes.forget)
app.command()(graphs.doctor)
app.add_typer(changes.profile_app, name="profile")
app.add_typer(changes.lifecycle_app, name="lifecycle")
app.add_typer(review.app, name="review")
app.add_typer(audit.app, name="audit")
app.add_typer(policy.app, name="policy")
app.command()(workspace.plugins)
app.command()(bench.bench)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"phase-memory {version('phase-memory')} ({backend()} backend)")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show version and backend.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. What goes wrong becomes one line on standard error, and an exit status."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the shell
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    try:
        app(arguments, prog_name="phase-memory")
    except UnicodeEncodeError:
        note("error: an argument or a file name is not UTF-8; rename it")
        sys.exit(BAD_INPUT)
    except (PhaseMemoryError, OSError) as error:
        note(f"error: {error}")
        if isinstance(error, Denied):
            sys.exit(REFUSED)
        sys.exit(BAD_INPUT if isinstance(error, InvalidInput | ConfigError) else FAILED)
