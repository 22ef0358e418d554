"""`activate`, `compile` and `redact`."""

from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.asking import Shared, with_options
from phase_memory.cli.terminal import note, say
from phase_memory.config.file import find_config
from phase_memory.formats.json_text import verify_room
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND

AnyFile = Annotated[
    str | None, typer.Argument(metavar="[FILE]", help="JSON or JSONL; - for a pipe.")
]
Stored = Annotated[
    str | None, typer.Option("--graph", metavar="ID", help="A stored graph instead.")
]
MaxItems = Annotated[int | None, typer.Option(min=0, help="Select at most this many memories.")]
MaxTokens = Annotated[int | None, typer.Option(min=0, help="Select at most this many tokens.")]
Query = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Select by relevance to these words.")
]

_SELECTED_SHOWN, _WITHHELD_SHOWN = 200, 20


@with_options
def activate(
    shared: Shared,
    file: AnyFile = None,
    graph: Stored = None,
    max_items: MaxItems = None,
    max_tokens: MaxTokens = None,
    query: Query = None,
) -> None:
    """Show which memories may enter a prompt, and which are withheld and why."""
    source = _source(file, graph)
    with (o.open_runtime if graph is None else o.open_workspace)(shared.config) as runtime:
        with terminal.progress("Selecting"):
            envelope = runtime.plan_activation(
                source, max_items=max_items, max_tokens=max_tokens, query=query, **shared.caller
            )
        if shared.as_json:
            _print_selection(envelope)
        else:
            _show_activation(envelope)
            if graph is not None and not envelope.data["allowed"] + envelope.data["withheld"]:
                note("note: check --graph and --tenant; other tenants' memories are not counted")


@with_options
def compile_package(
    shared: Shared,
    file: AnyFile = None,
    graph: Stored = None,
    max_items: MaxItems = None,
    max_tokens: MaxTokens = None,
    query: Query = None,
) -> None:
    """Print the selected memories as prompt text, each fenced as data."""
    source = _source(file, graph)
    with (o.open_runtime if graph is None else o.open_workspace)(shared.config) as runtime:
        with terminal.progress("Compiling"):
            envelope = runtime.compile_package(
                source, max_items=max_items, max_tokens=max_tokens, query=query, **shared.caller
            )
        data = envelope.data
        if shared.as_json:
            _print_selection(envelope)
            return
        if data["empty_reason"]:
            note(f"Nothing was selected: {data['empty_reason']}.")
        else:
            terminal.write(data["text"].encode() + b"\n")
            note(totals(f"{len(data['selected']):,} selected", data))
        note_oddities(envelope)


@with_options
def redact(
    shared: Shared,
    file: o.File,
    output: Annotated[
        str, typer.Option("--output", "-o", help="The JSONL file to write; - for a pipe.")
    ],
    skip_invalid: Annotated[
        bool, typer.Option("--skip-invalid", help="Leave out bad records, and count them.")
    ] = False,
) -> None:
    """Copy memories to JSONL: allowed ones scrubbed, withheld ones as redacted records."""
    if not (shared.has_policy or shared.config or find_config()):
        raise InvalidInput(
            "redact needs a policy: give --deny-label, --require-label or --policy FILE, "
            "or run `phase-memory init`"
        )
    if shared.as_json and output == "-":
        raise InvalidInput("--json and -o - would share standard output; write to a file")
    source = o.input_file(file)
    size = source.stat().st_size if isinstance(source, Path) and source.is_file() else None
    with o.open_runtime(shared.config) as runtime:
        with terminal.progress("Redacting", size) as advance:
            envelope = runtime.redact(
                source,
                terminal.output_stream() if output == "-" else output,
                skip_invalid=skip_invalid,
                progress=advance,
                **shared.caller,
            )
        if shared.as_json:
            terminal.print_json(envelope.to_dict())
        else:
            note(totals(f"{envelope.data['allowed']:,} allowed", envelope.data))
            note_oddities(envelope)


def _source(file: str | None, graph: str | None) -> Path | BinaryIO | str:
    if file is not None and graph is None:
        return o.input_file(file)
    if file is None and graph is not None:
        return graph
    raise InvalidInput("give either a FILE or --graph ID")


def _print_selection(envelope: Envelope) -> None:
    document = envelope.to_dict()
    # orjson asks for eight times the length of a text, and a token is some four characters.
    records = len(envelope.data["selected"]) + len(envelope.diagnostics)
    verify_room(64 * envelope.data["tokens"] + 512 * records)
    terminal.print_json(document)


def _show_activation(envelope: Envelope) -> None:
    data = envelope.data
    if selected := data["selected"]:
        say(f"Selected, about {data['tokens']:,} tokens:")
        rows = [(n["id"], n.get("kind") or DEFAULT_KIND, n["text"]) for n in selected]
        _show_some(("ID", "KIND", "TEXT"), rows[:_SELECTED_SHOWN], len(selected))
    else:
        say(f"Nothing was selected: {data['empty_reason']}.")
    if withheld := data["withheld"]:
        say("Withheld:")
        records = [
            each["record"] for each in envelope.diagnostics[: min(withheld, _WITHHELD_SHOWN)]
        ]
        rows = [(record["id"], record["kind"], ", ".join(record["reasons"])) for record in records]
        _show_some(("ID", "KIND", "WHY"), rows, withheld)
    say(totals(f"{len(selected):,} selected", data))
    note_oddities(envelope)


def _show_some(headings: tuple[str, ...], rows: list[tuple[str, str, str]], total: int) -> None:
    terminal.print_table(headings, rows)
    if total > len(rows):
        say(f"  and {total - len(rows):,} more; --json lists them all")
    say()


def totals(first: str, data: dict[str, Any]) -> str:
    def by_name(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    parts = [
        (data["withheld"], f"withheld ({by_name(data['withheld_by_reason'])})"),
        (data.get("over_budget"), "over the budget"),
        (data.get("unmatched"), "without a word of the query"),
        (data.get("inactive"), "expired or archived"),
        (data["out_of_scope"], "of other tenants left out (see --tenant)"),
        (data.get("skipped"), "bad lines skipped"),
        (data.get("edges_kept"), "edges kept"),
        (sum(data["scrubbed"].values()), f"scrubbed ({by_name(data['scrubbed'])})"),
    ]
    return ", ".join([first, *(f"{count:,} {what}" for count, what in parts if count)]) + "."


def note_oddities(envelope: Envelope) -> None:
    diagnostics = envelope.diagnostics
    # Notices follow the denials, which can be far too many to build just to skip them.
    has_denials = bool(diagnostics) and "record" in diagnostics[0]
    terminal.note_diagnostics(diagnostics[envelope.data["withheld"] if has_denials else 0 :])
