"""`subject export`, `erase`, `certificate` and `verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from phase_memory.cli import terminal
from phase_memory.cli.audit_options import Archives
from phase_memory.cli.options import Invocation, with_options
from phase_memory.cli.terminal import note
from phase_memory.model.errors import InvalidInput, StoreError

app = typer.Typer(help="Export or erase one person, in every store.", no_args_is_help=True)

Person = Annotated[str, typer.Argument(metavar="TENANT", help="The person's tenant.")]
MentionValues = Annotated[
    list[str] | None,
    typer.Option(
        "--mentions", metavar="VALUE", help="A name, address or number to look for in others'."
    ),
]

_PLACES_SHOWN = 20


@app.command()
@with_options
def export(
    cli: Invocation,
    person: Person,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="FILE", help="JSONL, or the page if it is .html."),
    ],
    mentions: MentionValues = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the page.")] = None,
    archives: Archives = None,
) -> None:
    """Write all that is kept of a person, unscrubbed. Exits 1 if a part could not be searched."""
    cli.check_output(output)
    is_page = output.lower().endswith((".html", ".htm"))
    if html and (is_page or html.resolve() == Path(output).resolve()):
        raise InvalidInput("with --html, -o is for the JSONL; name another file for it")
    lines = None if is_page else terminal.output_stream() if output == "-" else output
    envelope = cli.runtime.export_subject(
        person,
        lines,
        mentions=mentions or (),
        html=output if is_page else html,
        archives=archives or (),
        **cli.caller,
    )

    def for_people(data: dict[str, Any]) -> None:
        counts = [f"{kind} {number:,}" for kind, number in data["counts"].items() if number]
        note(f"Searched {', '.join(data['stores']) or 'no store'}.")
        note(f"Records exported: {', '.join(counts) or 'none; check the name of the tenant'}.")
        for each in data["mentions"][:_PLACES_SHOWN]:
            whose = f"of tenant {each['tenant']}" if each["tenant"] else "(shared)"
            note(f"Mentioned in {each['graph']}: {each['in']} {each['id']} {whose}.")
        if more := len(data["mentions"][_PLACES_SHOWN:]):
            note(f"And in {more:,} more; --json lists them all.")

    cli.show(envelope, for_people)
    for each in envelope.data["unreached"]:
        note(f"note: {each['store']} was not searched in full: {each['reason']}")
    if not envelope.data["complete"]:
        raise StoreError("the export is incomplete, and says so; mend the above, and run it again")
