"""`activate`, `compile` and `redact`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from phase_memory import Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Option, OptionGroup
from phase_memory.cli.options import Invocation
from phase_memory.cli.terminal import note, say
from phase_memory.formats.json_text import check_room
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND

_SELECTED_SHOWN, _WITHHELD_SHOWN = 200, 20


class Selection(OptionGroup):
    """What to select from, and how much."""

    def __init__(
        self,
        file: Annotated[
            str | None, Argument(metavar="[FILE]", help="JSON or JSONL; - for a pipe.")
        ] = None,
        graph: Annotated[
            str | None, Option("--graph", metavar="ID", help="A stored graph or a backend.")
        ] = None,
        max_items: Annotated[
            int | None, Option(min=0, help="Select at most this many memories.")
        ] = None,
        max_tokens: Annotated[
            int | None, Option(min=0, help="Select at most this many tokens.")
        ] = None,
        query: Annotated[
            str | None, Option(metavar="TEXT", help="Select by relevance to these words.")
        ] = None,
    ) -> None:
        super().__init__()
        if (file is None) == (graph is None):
            raise InvalidInput("give either a FILE or --graph ID")
        self.is_stored = graph is not None
        self._source = o.input_file(file) if file is not None else graph
        self._limits = {"max_items": max_items, "max_tokens": max_tokens, "query": query}

    def run(self, operation: Callable[..., Envelope], cli: Invocation, label: str) -> Envelope:
        runtime = cli.runtime if self.is_stored else cli.any_runtime()
        with terminal.progress(label):
            return operation(runtime, self._source, **self._limits, **cli.caller)


def activate(selection: Selection, cli: Invocation) -> None:
    """Show what may enter a prompt, and what is withheld and why."""
    envelope = selection.run(Runtime.plan_activation, cli, "Selecting")
    if cli.as_json:
        _print_selection(envelope)
        return
    _show_activation(envelope)
    if selection.is_stored and not envelope.data["allowed"] + envelope.data["withheld"]:
        note("note: check --graph and --tenant; other tenants' memories are not counted")


def compile_package(selection: Selection, cli: Invocation) -> None:
    """Print the selected memories as prompt text, each fenced as data."""
    envelope = selection.run(Runtime.compile_package, cli, "Compiling")
    if cli.as_json:
        _print_selection(envelope)
        return
    data = envelope.data
    if data["empty_reason"]:
        note(f"Nothing was selected: {data['empty_reason']}.")
    else:
        terminal.write(data["text"].encode() + b"\n")
        note(totals(f"{len(data['selected']):,} selected", data))
    print_notices(envelope)


def redact(
    cli: Invocation,
    file: o.File,
    output: Annotated[str, Option("--output", "-o", help="The JSONL file to write; - for a pipe.")],
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out bad records, and count them.")
    ] = False,
) -> None:
    """Copy a file's memories to JSONL, as the policy allows.

    Allowed ones are scrubbed, and withheld ones become redacted records.
    """
    if not cli.has_policy:
        raise InvalidInput(
            "redact needs a policy: give --deny-label, --require-label or --policy FILE, "
            "or run `phase-memory init`"
        )
    cli.check_output(output)
    source = o.input_file(file)
    size = source.stat().st_size if isinstance(source, Path) and source.is_file() else None
    target = terminal.output_stream() if output == "-" else output
    runtime = cli.any_runtime()
    with terminal.progress("Redacting", size) as advance:
        envelope = runtime.redact(
            source, target, skip_invalid=skip_invalid, progress=advance, **cli.caller
        )
    if cli.as_json:
        terminal.print_json(envelope.to_dict())
    else:
        note(totals(f"{envelope.data['allowed']:,} allowed", envelope.data))
        print_notices(envelope)


def _print_selection(envelope: Envelope) -> None:
    document = envelope.to_dict()
    # orjson asks for eight times the length of a text, and a token is some four characters.
    records = len(envelope.data["selected"]) + len(envelope.diagnostics)
    check_room(64 * envelope.data["tokens"] + 512 * records)
    terminal.print_json(document)


def _show_activation(envelope: Envelope) -> None:
    data = envelope.data
    if selected := data["selected"]:
        say(f"Selected, about {data['tokens']:,} tokens:")
        rows = [(n["id"], n.get("kind") or DEFAULT_KIND, n["text"]) for n in selected]
        terminal.print_some(("ID", "KIND", "TEXT"), rows[:_SELECTED_SHOWN], len(selected))
        say()
    else:
        say(f"Nothing was selected: {data['empty_reason']}.")
    if withheld := data["withheld"]:
        say("Withheld:")
        records = [
            each["record"] for each in envelope.diagnostics[: min(withheld, _WITHHELD_SHOWN)]
        ]
        rows = [(record["id"], record["kind"], ", ".join(record["reasons"])) for record in records]
        terminal.print_some(("ID", "KIND", "WHY"), rows, withheld)
        say()
    say(totals(f"{len(selected):,} selected", data))
    print_notices(envelope)


def totals(first: str, data: Mapping[str, Any]) -> str:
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


def print_notices(envelope: Envelope) -> None:
    diagnostics = envelope.diagnostics
    # Notices follow the denials, which can be far too many to build just to skip them.
    has_denials = bool(diagnostics) and "record" in diagnostics[0]
    terminal.note_diagnostics(diagnostics[envelope.data["withheld"] if has_denials else 0 :])
