"""`policy diff`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.asking import Shared, with_options
from phase_memory.cli.terminal import note, say
from phase_memory.model.errors import InvalidInput

app = typer.Typer(help="Try a policy.", no_args_is_help=True, rich_markup_mode=None)

_HEADINGS = {
    "newly_exposed": "WAS WITHHELD FOR",
    "no_longer_scrubbed": "VALUES",
    "newly_withheld": "WHY",
    "newly_scrubbed": "VALUES",
}
_ROWS_SHOWN = 20


@app.command()
@with_options
def diff(
    shared: Shared,
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The config to try.")],
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Memories to try it on; - for a pipe.")
    ] = None,
    graph: Annotated[str | None, typer.Option(help="A stored graph, in place of FILE.")] = None,
    reader: Annotated[
        str | None, typer.Option(help="Whose view to compare, as in agent:a. Default: the actor's.")
    ] = None,
) -> None:
    """Show what a candidate config would newly withhold or expose. No memory text is shown."""
    if (file is None) == (graph is None):
        raise InvalidInput("give the candidate config, and then either FILE or --graph ID")
    with o.open_runtime(shared.config) as runtime, terminal.progress("Comparing"):
        source = o.input_file(file) if file is not None else graph or ""
        envelope = runtime.diff_policy(candidate, source, reader=reader, **shared.caller)
    if shared.as_json:
        terminal.print_json(envelope.to_dict())
    else:
        _show(envelope.data)
        terminal.note_diagnostics(envelope.diagnostics)


def _show(data: dict[str, Any]) -> None:
    for change, heading in _HEADINGS.items():
        if nodes := data[change]:
            say(f"{change.replace('_', ' ').capitalize()}:")
            rows = [(n["id"], n["kind"], ", ".join(n["reasons"])) for n in nodes[:_ROWS_SHOWN]]
            terminal.print_table(("ID", "KIND", heading), rows)
            if len(nodes) > len(rows):
                say(f"  and {len(nodes) - len(rows):,} more; --json lists them all")
    for verdict in ("allowed", "refused"):
        if operations := data[f"operations_newly_{verdict}"]:
            say(f"Operations newly {verdict}: {', '.join(operations)}")
    changes = ", ".join(f"{len(data[name]):,} {name.replace('_', ' ')}" for name in _HEADINGS)
    kept = f"{data['still_allowed']:,} still allowed, {data['still_withheld']:,} still withheld"
    say(f"For {data['reader']}: {changes}; {kept}.")
    if data["unnamed"]:
        say(f"Also newly exposed: {data['unnamed']:,} of other tenants, which cannot be named.")
    if data["out_of_scope"]:
        note(
            f"note: {data['out_of_scope']:,} of other tenants were not compared; see --all-tenants"
        )
