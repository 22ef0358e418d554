"""The `audit` commands. They rest on access to the log's files: no gateway is asked."""

import typer

from phase_memory.cli.audit import answers, proving

app = typer.Typer(
    help="Verify the audit log, and answer questions from it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(answers.log)
app.command()(proving.verify)
app.command()(proving.checkpoint)
app.command()(proving.prove)
app.command()(answers.trace)
app.command()(answers.match)
app.command()(proving.archive)
app.command()(answers.report)
